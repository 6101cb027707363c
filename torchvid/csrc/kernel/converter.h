#pragma once

#include <span>

#include "kernel/records.h"

namespace torchvid {

// Takes pictures in host memory to the kernel of the device that the batch is on. Any thread may use it.
class Converter {
 public:
  virtual ~Converter() = default;

  // Returns once the picture's own memory may be reused.
  virtual void convert(const Picture& picture, std::span<const Target> targets) = 0;

  // Returns once all that this thread has converted is in place.
  virtual void finish() {}

  // Whether it keeps nothing for each thread, so that one may be started for a single picture.
  virtual bool is_stateless() const { return false; }
};

}  // namespace torchvid
