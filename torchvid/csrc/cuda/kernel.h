#pragma once

#include <cuda_runtime_api.h>

#include "kernel/records.h"

namespace torchvid {

// Queues the writing of one view of a picture in device memory.
cudaError_t convert_on_device(const Picture& picture, const View& view, void* address, cudaStream_t stream);

}  // namespace torchvid
