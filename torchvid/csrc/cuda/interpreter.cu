// Programs on CUDA. One block takes a frame through all its steps, so the steps need only the block's own barrier
// between them, and the frame stays in the L2 cache meanwhile.
#include "cuda/interpreter.h"
#include "kernel/interpreter.h"

namespace torchvid {
namespace {

constexpr int kSide = 32, kThreads = kSide * kSide;

// Shares the interpreter's loops among the threads of one block. kernel/interpreter.h calls such a class a crew.
struct Block {
  static constexpr int kBlurredAtOnce = 1;

  template <typename Function>
  TORCHVID_IN_CREW void each(int count, Function function) {
    for (int i = threadIdx.x; i < count; i += kThreads) function(i);
    __syncthreads();
  }

  template <typename Function>
  TORCHVID_IN_CREW void each_pixel(int height, int width, Function function) {
    for (int y = threadIdx.x / kSide; y < height; y += kSide) {
      for (int x = threadIdx.x % kSide; x < width; x += kSide) function(x, y);
    }
    __syncthreads();
  }

  template <typename T, typename Function>
  TORCHVID_IN_CREW T total(int count, T sum, Function function) {
    __shared__ T sums[kThreads];
    for (int i = threadIdx.x; i < count; i += kThreads) sum = sum + function(i);
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (int half = kThreads / 2; half > 0; half /= 2) {
      if (threadIdx.x < half) sums[threadIdx.x] = sums[threadIdx.x] + sums[threadIdx.x + half];
      __syncthreads();
    }
    sum = sums[0];
    __syncthreads();
    return sum;
  }

  TORCHVID_IN_CREW void count_levels(const Image image) {
    each(image.height * image.width, [&](int i) {
      const Pixel pixel = image.pixels[i];
      for (int channel = 0; channel < 3; ++channel) atomicAdd(&equalizers[channel].entries[level(pixel, channel)], 1);
    });
  }

  Equalizer* equalizers;
};

__global__ void __launch_bounds__(kThreads)
    run_programs(const DeviceFrame* frames, int count, Pixel* scratch, int64_t scratch_pixels) {
  __shared__ Equalizer equalizers[3];
  Block crew{equalizers};
  for (int i = blockIdx.x; i < count; i += gridDim.x) {
    const DeviceFrame frame = frames[i];
    Interpreter<Block>(crew, *frame.format, frame.address, scratch + blockIdx.x * scratch_pixels)
        .run(frame.steps, frame.end);
  }
}

}  // namespace

cudaError_t launch_programs(const DeviceFrame* frames, int count, Pixel* scratch, int64_t scratch_pixels, int blocks,
                            cudaStream_t stream) {
  run_programs<<<blocks, kThreads, 0, stream>>>(frames, count, scratch, scratch_pixels);
  return cudaGetLastError();
}

cudaError_t load_interpreter() {
  cudaFuncAttributes unused;
  cudaFuncGetAttributes(&unused, run_programs);
  return cudaGetLastError();
}

}  // namespace torchvid
