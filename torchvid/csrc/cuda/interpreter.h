#pragma once

#include <cuda_runtime_api.h>

#include "kernel/program.h"

namespace torchvid {

// A PendingFrame whose program is in device memory.
struct DeviceFrame {
  void* address;
  const FrameFormat* format;
  const Step *steps, *end;
};

// Runs every frame's whole program in one launch. Each block has `scratch_pixels` of `scratch` to itself.
cudaError_t launch_programs(const DeviceFrame* frames, int count, Pixel* scratch, int64_t scratch_pixels, int blocks,
                            cudaStream_t stream);

// Loads the kernel now, for the same reason as load_kernels() in kernel.h.
cudaError_t load_interpreter();

}  // namespace torchvid
