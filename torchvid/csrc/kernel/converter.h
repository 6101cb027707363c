#pragma once

#include <span>

#include "kernel/records.h"

namespace torchvid {

// Takes one run's pictures in host memory to the kernel of the device that the batch is on.
class Converter {
 public:
  virtual ~Converter() = default;

  // Returns once the picture's own memory may be reused.
  virtual void convert(const Picture& picture, std::span<const Target> targets) = 0;

  // Returns once all that has been converted is in place. Another thread may call it.
  virtual void finish() {}

  // Whether several threads may call convert() at once.
  virtual bool is_stateless() const { return false; }
};

}  // namespace torchvid
