#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "cuda/runtime.h"
#include "kernel/program.h"

namespace torchvid {

// Runs the programs of pixel operations for one batch at a time, with one upload and one launch.
// It frees memory only in free_idle_memory(), for the reason given in uploader.h.
class Finisher {
 public:
  explicit Finisher(int device) : device_(device) {}

  // Returns once the frames are in place.
  void run(std::span<const PendingFrame> frames);
  void free_idle_memory();

 private:
  // Makes the newest of `memories_` hold so many bytes, unless the GPU is too full.
  bool reserve(size_t size);

  const int device_;
  std::mutex mutex_;
  std::optional<UrgentStream> stream_;
  int processors_ = 0;
  std::vector<Owned<uint8_t*, cudaFree>> memories_;
  size_t capacity_ = 0;
};

}  // namespace torchvid
