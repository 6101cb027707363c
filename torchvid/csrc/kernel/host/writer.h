// Turns resampled rows into RGB of the output's type, and stores them.
// See convert.h for `Cpu`.
#pragma once

#include "kernel/host/variants.h"

namespace torchvid::host {

// A vector of pixels, in units of 8-bit samples.
template <typename Cpu>
struct Yuv {
  typename Cpu::Floats y, u, v;
};

template <typename Cpu, typename As>
class Writer {
 public:
  // The targets all have this view.
  Writer(const View& view, std::span<const Target> targets)
      : view_(view),
        targets_(targets),
        pitch_(round_up(view.x.size, kLanes)),
        stride_(std::abs(view.x.stride)),
        origin_(view.origin + std::min<int64_t>(0, (view.x.size - 1) * view.x.stride)),
        is_interleaved_(stride_ == 3 && view.channel_stride == 1),
        is_direct_(targets.size() == 1 && view.x.size >= kLanes && (stride_ == 1 || (is_interleaved_ && kIsBytes))),
        staging_(is_direct_ ? 0 : 3 * pitch_) {
    for (int channel = 0; channel < 3; ++channel) {
      const float scale = view.scale[channel], bias = view.bias[channel];
      auto& [factors, low, high] = mixes_[channel];
      // Tone mapping needs RGB, so it has applied the view's matrix already.
      for (int i = 0; i < 4; ++i) factors[i] = scale * (is_tone_mapped() ? i == channel : view.to_rgb[channel][i]);
      factors[3] += bias;
      low = std::min(bias, bias + scale), high = std::max(bias, bias + scale);
    }
  }

  // `row(x)` gives an array of Yuv, for the pixels from x on, in the order of their addresses.
  // If the view is tone-mapped, they hold RGB in 0..1.
  template <typename Row>
  void write(int y, const Row& row) {
    // A batch is far larger than the cache. Without prefetching, the stores to each row would wait for memory.
    const int64_t ahead = kRowsAhead * view_.y.stride;
    if (is_direct_ && stride_ == 1) {
      return colour<false>(row, view_.x.size, row_of(targets_[0], y), view_.channel_stride, ahead);
    }
    if constexpr (kIsBytes) {
      if (is_direct_) return colour<true>(row, view_.x.size, row_of(targets_[0], y), 1, ahead);
    }
    colour<false>(row, std::max<int64_t>(view_.x.size, kLanes), staging_.data(), pitch_, 0);
    for (const Target& target : targets_) {
      prefetch(target, y + kRowsAhead);
      scatter(staging_.data(), pitch_, view_.x.size, row_of(target, y), stride_, view_.channel_stride);
    }
  }

 private:
  using Element = typename As::Element;
  using Floats = typename Cpu::Floats;
  static constexpr int kLanes = Cpu::kShape.lanes;
  static constexpr bool kIsBytes = sizeof(Element) == 1;
  static constexpr int kRowsAhead = 4;

  // One channel of to_rgb() and to_element() in a single step: from Y, U, V and 1 to an output value, and its bounds.
  struct Mix {
    float factors[4], low, high;

    TORCHVID_INLINE Floats operator()(const Yuv<Cpu>& pixels) const {
      const Floats value = factors[0] * pixels.y + factors[3] + factors[1] * pixels.u + factors[2] * pixels.v;
      return kIsBytes && Cpu::kClipsBytes ? value : Cpu::clip(value, low, high);
    }
  };

  bool is_tone_mapped() const { return view_.transfer != Transfer::kAsStored; }

  // The pixel at the lowest address, since rows arrive mirrored already if the view asks for that.
  Element* row_of(const Target& target, int y) const {
    return static_cast<Element*>(target.address) + (origin_ + y * view_.y.stride);
  }

  TORCHVID_INLINE void prefetch(const Target& target, int y) const {
    if (y >= view_.y.size || (stride_ != 1 && !is_interleaved_)) return;
    for (int channel = 0; channel < (is_interleaved_ ? 1 : 3); ++channel) {
      const Element* row = row_of(target, y) + channel * view_.channel_stride;
      for (int64_t x = 0; x < view_.x.size * stride_; x += Aligned<Element>::kPerLine)
        __builtin_prefetch(row + x, 0, 2);
    }
  }

  // Stores `count` pixels, and prefetches the memory `ahead` elements on. If it were inlined, the matrix would not stay
  // in registers.
  template <bool kInterleaves, typename Row>
  __attribute__((noinline)) void colour(const Row row, int64_t count, Element* to, int64_t channel_stride,
                                        int64_t ahead) const {
    constexpr int kVectors = std::tuple_size_v<decltype(row(0))>, kPixels = kVectors * kLanes;
    constexpr int kStride = kInterleaves ? 3 : 1;
    constexpr int kStep = std::max(kPixels, Aligned<Element>::kPerLine);  // pixels from one prefetch to the next
    const std::array<Mix, 3> mixes = mixes_;
    const auto convert = [&](int64_t x) TORCHVID_INLINE_LAMBDA {
      const auto pixels = row(x);
      TORCHVID_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Floats r = mixes[0](pixels[i]), g = mixes[1](pixels[i]), b = mixes[2](pixels[i]);
        Element* at = to + kStride * (x + i * kLanes);
        if constexpr (kInterleaves) {
          Cpu::store_interleaved_bytes(at, r, g, b);
        } else if constexpr (kIsBytes) {
          Cpu::store_planar_bytes(at, channel_stride, r, g, b);
        } else {
          store(at, r), store(at + channel_stride, g), store(at + 2 * channel_stride, b);
        }
      }
    };
    const auto prefetch = [&](int64_t x) TORCHVID_INLINE_LAMBDA {
      for (int third = 0; third < 3; ++third) {
        const Element* start = to + ahead + kStride * x + third * (kInterleaves ? kStep : channel_stride);
        for (int i = 0; i < kStep; i += Aligned<Element>::kPerLine) __builtin_prefetch(start + i, 0, 2);
      }
    };
    int64_t x = 0;
    for (; x + kStep <= count; x += kStep) {
      prefetch(x);
      for (int i = 0; i < kStep; i += kPixels) convert(x + i);
    }
    prefetch(x);
    // The last vector overlaps the one before it, so that nothing beyond the row is written.
    for (; x < count; x += kPixels) convert(std::min(x, count - kPixels));
  }

  static TORCHVID_INLINE void store(Element* to, Floats values) {
    if constexpr (std::is_same_v<As, AsFloat32>) {
      Cpu::store(to, values);
    } else {
      Cpu::store(to, values, As());
    }
  }

  const View& view_;
  const std::span<const Target> targets_;
  const int64_t pitch_, stride_, origin_;
  const bool is_interleaved_;
  const bool is_direct_;  // or else each row is made in `staging_` and copied to its places
  Aligned<Element> staging_;
  std::array<Mix, 3> mixes_;
};

}  // namespace torchvid::host
