#pragma once

#include <memory>

#include "kernel/converter.h"

namespace torchvid {

// Takes pictures that the CPU decoded to the CUDA kernel, through pinned memory, cropped and still as YUV.
std::shared_ptr<Converter> make_uploading_converter(int device);

}  // namespace torchvid
