// Builds the programs of kernel/program.h from the steps that Python has drawn.
#pragma once

#include "kernel/program.h"
#include "plan/views.h"

namespace torchvid {

// For a framing that has steps, and frames with these strides. Throws if the steps make no sense.
Program make_program(const Framing& framing, const std::array<int64_t, 3>& strides, const Look& look);

}  // namespace torchvid
