#pragma once

#include "kernel/host.h"
#include "kernel/program.h"

namespace torchvid {

void run_on_host(const PendingFrame& frame, int max_vector_bits);

// For a batch on the CPU. It runs each frame's program at once, while the frame is still in the cache.
class FinishingConverter : public HostConverter {
 public:
  using HostConverter::HostConverter;

  void convert(const Picture& picture, std::span<const Target> targets) override;
};

}  // namespace torchvid
