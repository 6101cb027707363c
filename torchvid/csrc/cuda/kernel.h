#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "kernel/records.h"

namespace torchvid {

// The frames that one launch writes, from pictures that differ only in where they lie.
struct Frames {
  static constexpr int kCapacity = 32;

  int count;
  struct {
    int64_t shift;  // bytes from the first picture
    void* address;
  } each[kCapacity];
};

// Gathers writes of pictures in device memory into as few launches as their views allow.
class Launches {
 public:
  // The view must last until launch().
  void add(const Picture& picture, const View& view, void* address);
  cudaError_t launch(cudaStream_t stream);

 private:
  struct Launch {
    Picture picture;
    const View* view;
    Frames frames;
  };

  std::vector<Launch> launches_;
};

// Loads every kernel now. CUDA would otherwise load each at its first launch, and that may wait for the whole device.
cudaError_t load_kernels();

}  // namespace torchvid
