#pragma once

#include "kernel/converter.h"

namespace torchvid {

// The kernel on the CPU.
class HostConverter : public Converter {
 public:
  // Without `use_baseline`, it uses the best instructions that the processor has.
  explicit HostConverter(bool use_baseline) : use_baseline_(use_baseline) {}

  void convert(const Picture& picture, std::span<const Target> targets) override;

 private:
  bool use_baseline_;
};

}  // namespace torchvid
