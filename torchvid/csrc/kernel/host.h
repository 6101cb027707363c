#pragma once

#include "kernel/converter.h"

namespace torchvid {

// The kernel on the CPU. It takes only planar pictures: U and V are interleaved only by NVDEC.
class HostConverter : public Converter {
 public:
  // It uses the widest vectors that the processor has, up to this limit.
  explicit HostConverter(int max_vector_bits) : max_vector_bits_(max_vector_bits) {}

  void convert(const Picture& picture, std::span<const Target> targets) override;
  bool is_stateless() const override { return true; }

 protected:
  int max_vector_bits_;
};

}  // namespace torchvid
