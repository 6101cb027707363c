// The first step of resampling, which blends a plane's rows and leaves its width as it is. See convert.h for `Cpu`.
#pragma once

#include "kernel/host/variants.h"

namespace torchvid::host {

inline constexpr int kAny = 0;  // for a count that the compiler does not know, and so cannot unroll

// Writes `rows` output rows from `top` on, `to_pitch` apart. Each has the plane's columns [begin, end).
// Callers leave out `kTaps`, which counts down until it is the filter's.
template <typename Cpu, int kTaps = 8, typename Sample>
void blend_down(const Plane<Sample>& plane, const Filter& filter, int top, int rows, int begin, int end,
                float* __restrict to, int64_t to_pitch) {
  if constexpr (kTaps != kAny) {
    if (filter.taps != kTaps) return blend_down<Cpu, kTaps - 1>(plane, filter, top, rows, begin, end, to, to_pitch);
  }
  constexpr int kLanes = Cpu::kShape.lanes, kPerLine = Aligned<Sample>::kPerLine, kRowsAhead = 2;
  const int64_t taps = kTaps == kAny ? filter.taps : kTaps, count = end - begin;
  const int64_t pitch = plane.pitch / static_cast<int64_t>(sizeof(Sample));
  for (int64_t y = top; y < top + rows; ++y, to += to_pitch) {
    const Sample* from = plane.row(filter.begin + filter.firsts[y]) + begin;
    const float* __restrict weights = &filter.weights[y * taps];
    if (count < kLanes) {
      for (int64_t x = 0; x < count; ++x) {
        to[x] = 0;
        for (int64_t tap = 0; tap < taps; ++tap) to[x] += weights[tap] * from[tap * pitch + x];
      }
      continue;
    }
    const auto blend = [&](int64_t x) TORCHVID_INLINE_LAMBDA {
      auto sum = weights[0] * Cpu::load(from + x);
      for (int64_t tap = 1; tap < taps; ++tap) sum += weights[tap] * Cpu::load(from + tap * pitch + x);
      Cpu::store(to + x, sum);
    };
    // The rows of a crop are too short for the processor to notice that they are read in order. Up to half of the taps
    // are new to each output row.
    const auto prefetch = [&](int64_t x) TORCHVID_INLINE_LAMBDA {
      for (int64_t row = 0; row < (taps + 1) / 2; ++row)
        __builtin_prefetch(from + (taps + kRowsAhead + row) * pitch + x);
    };
    int64_t x = 0;
    for (; x + kPerLine <= count; x += kPerLine) {
      prefetch(x);
      TORCHVID_UNROLL
      for (int i = 0; i < kPerLine; i += kLanes) blend(x + i);
    }
    prefetch(x), prefetch(count - 1);
    // The last vector overlaps the one before it, so that nothing beyond the plane is read.
    for (; x < count; x += kLanes) blend(std::min(x, count - kLanes));
  }
}

}  // namespace torchvid::host
