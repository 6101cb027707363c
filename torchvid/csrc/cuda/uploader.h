#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "kernel/converter.h"

namespace torchvid {

class Stage;

// Takes pictures that the CPU decoded to the CUDA kernel, through pinned memory, cropped and still as YUV.
// That memory is freed only in free_idle_memory(), because freeing waits for the whole device, and breaks any CUDA
// graph that is being captured.
class Uploader {
 public:
  explicit Uploader(int device) : device_(device) {}

  std::unique_ptr<Converter> make_converter();
  void free_idle_memory();

 private:
  class RunConverter;

  std::shared_ptr<Stage> take(size_t size);

  const int device_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Stage>> idle_;
};

}  // namespace torchvid
