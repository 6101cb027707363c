#pragma once

#include <span>

#include "cuda/runtime.h"
#include "kernel/records.h"

namespace torchvid {

// Takes pictures that the CPU decoded to the CUDA kernel, still as YUV. One thread owns it.
class Uploader {
 public:
  // Returns once the picture's own memory may be reused.
  void convert(const Picture& picture, std::span<const Target> targets);

  // Returns once every target is written.
  void wait() { stream_.wait(); }

 private:
  void reserve(size_t size);

  UrgentStream stream_;
  Event copied_;
  size_t capacity_ = 0;
  Owned<uint8_t*, cudaFreeHost> pinned_;
  Owned<uint8_t*, cudaFree> on_device_;
};

}  // namespace torchvid
