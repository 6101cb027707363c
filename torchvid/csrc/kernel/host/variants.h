// Declares the conversion's variant for each instruction set, and holds the code that is the same for all of them.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <type_traits>

#include "kernel/host/filters.h"
#include "kernel/vectors.h"

namespace torchvid::host {

// Each writes the picture, without its border, to all the targets, which have the conversion's view.
void convert_portably(const Conversion& conversion, std::span<const Target> targets);
void convert_with_avx2(const Conversion& conversion, std::span<const Target> targets);
void convert_with_avx512(const Conversion& conversion, std::span<const Target> targets);

// A curve on 0..1 as a table, since powf does not vectorise. Steep curves are tabulated over a fourth root.
template <bool kIsSteep>
class TabulatedCurve {
 public:
  explicit TabulatedCurve(float (ExactCurves::*curve)(float) const) {
    for (size_t i = 0; i < values_.size(); ++i) {
      const float x = std::min(1.0f, static_cast<float>(i) / kSteps);
      values_[i] = (ExactCurves().*curve)(kIsSteep ? x * x * x * x : x);
    }
  }

  TORCHVID_INLINE float operator()(float x) const {
    const float position = (kIsSteep ? sqrtf(sqrtf(x)) : x) * kSteps;
    const int i = position;
    return values_[i] + (position - i) * (values_[i + 1] - values_[i]);
  }

 private:
  static constexpr int kSteps = 4096;
  std::array<float, kSteps + 2> values_;
};

struct TabulatedCurves {
  TabulatedCurve<false> pq_to_light{&ExactCurves::pq_to_light}, hlg_to_scene{&ExactCurves::hlg_to_scene};
  TabulatedCurve<true> hlg_gain{&ExactCurves::hlg_gain}, to_sdr_signal{&ExactCurves::to_sdr_signal};
};

extern const TabulatedCurves kTabulatedCurves;

// Spreads `count` pixels, whose channels lie `pitch` apart in `from`. Constant strides let the compiler use vectors,
// as do 64-bit indices: Python's build flags oblige narrower ones to wrap around.
template <typename Element>
TORCHVID_INLINE void scatter(const Element* __restrict from, int64_t pitch, int64_t count, Element* __restrict to,
                             int64_t stride, int64_t channel_stride) {
  if (stride == 3 && channel_stride == 1) {
    for (int64_t x = 0; x < count; ++x) {
      for (int channel = 0; channel < 3; ++channel) to[3 * x + channel] = from[channel * pitch + x];
    }
    return;
  }
  for (int channel = 0; channel < 3; ++channel, from += pitch, to += channel_stride) {
    if (stride == 1) {
      std::copy_n(from, count, to);
    } else {
      for (int64_t x = 0; x < count; ++x) to[x * stride] = from[x];
    }
  }
}

}  // namespace torchvid::host
