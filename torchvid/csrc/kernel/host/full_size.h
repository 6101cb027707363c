// The rows of a picture that keeps its size and has one chroma sample for two columns. This usual case is simple enough
// to be resampled on the way to the writer. Whole rows of floats, and their filters, would overflow the nearest cache.
// See convert.h for `Cpu`.
#pragma once

#include "kernel/host/blend_down.h"
#include "kernel/host/writer.h"

namespace torchvid::host {

template <typename Cpu, typename Sample>
class FullSizeRows {
 public:
  static constexpr int kLanes = Cpu::kShape.lanes, kPixels = 2 * kLanes;  // that a Row gives at once

  static bool suits(const Conversion& conversion, const PictureFilters& filters) {
    const View& view = conversion.view;
    return filters.luma.across.keeps_size && filters.luma.down.is_copy() && conversion.picture.planes[1] &&
           conversion.chroma.x.step == 0.5f && !view.is_bicubic && view.transfer == Transfer::kAsStored &&
           view.x.size % 2 == 0 && view.x.size >= kPixels;
  }

  FullSizeRows(const Conversion& conversion, const PictureFilters& filters)
      : picture_(conversion.picture),
        filters_(filters),
        count_(filters.chroma.across.end - filters.chroma.across.begin),
        pitch_(round_up(count_ + 2 * kMargin, kMargin)),
        chroma_(2 * pitch_) {
    // Repeating a row's outermost samples has the same effect as the filter's bounds, so all pairs can be alike.
    Axis unbounded = conversion.chroma.x;
    unbounded.low -= 2, unbounded.high += 2;
    const Filter pair(unbounded, 2, 1);
    for (int pixel = 0; pixel < 2; ++pixel) {
      row_.firsts[pixel] = pair.begin + pair.firsts[pixel] - filters.chroma.across.begin;
      for (int tap = 0; tap < pair.taps; ++tap) row_.weights[pixel][tap] = pair.weights[pixel * pair.taps + tap];
    }
    row_.gain = conversion.to_8_bits;
    row_.is_mirrored = conversion.view.x.stride < 0, row_.width = conversion.view.x.size;
    row_.u = chroma_.data() + kMargin, row_.v = row_.u + pitch_;
  }

  struct Row {
    const Sample *luma, *luma_ahead;
    float *u, *v;  // resampled down but not across
    float gain;    // from luma to 8 bits
    bool is_mirrored;
    int64_t width;
    int64_t firsts[2];  // the first chroma sample of each of the first two pixels; later pairs are each one further on
    float weights[2][2];

    TORCHVID_INLINE std::array<Yuv<Cpu>, 2> operator()(int64_t x) const {
      if (is_mirrored) x = width - kPixels - x;
      __builtin_prefetch(luma_ahead + x);
      const auto [u_left, u_right] = doubled(u + (x >> 1));
      const auto [v_left, v_right] = doubled(v + (x >> 1));
      const Yuv<Cpu> left{gain * Cpu::load(luma + x), u_left, v_left};
      const Yuv<Cpu> right{gain * Cpu::load(luma + x + kLanes), u_right, v_right};
      if (is_mirrored) return {reversed(right), reversed(left)};
      return {left, right};
    }

    static TORCHVID_INLINE Yuv<Cpu> reversed(const Yuv<Cpu>& pixels) {
      return {Cpu::reverse(pixels.y), Cpu::reverse(pixels.u), Cpu::reverse(pixels.v)};
    }

    TORCHVID_INLINE auto doubled(const float* samples) const {
      const float *even = samples + firsts[0], *odd = samples + firsts[1];
      return Cpu::interleave(weights[0][0] * Cpu::load(even) + weights[0][1] * Cpu::load(even + 1),
                             weights[1][0] * Cpu::load(odd) + weights[1][1] * Cpu::load(odd + 1));
    }
  };

  // It is valid until the next call.
  const Row& row(int y) {
    const auto& [across, down] = filters_.chroma;
    for (const int index : {1, 2}) {
      float* to = index == 1 ? row_.u : row_.v;
      blend_down<Cpu>(Plane<Sample>(picture_, index), down, y, 1, across.begin, across.end, to, 0);
      to[-1] = to[0], to[count_] = to[count_ - 1];
    }
    const Plane<Sample> luma(picture_, 0);
    row_.luma = luma.row(filters_.luma.down.begin + y) + filters_.luma.across.begin;
    row_.luma_ahead = luma.row(std::min<int>(filters_.luma.down.begin + y + kRowsAhead, luma.height - 1)) +
                      filters_.luma.across.begin;
    return row_;
  }

 private:
  static constexpr int kRowsAhead = 2;
  static constexpr int kMargin = Aligned<float>::kPerLine;  // floats on either side of a row of chroma

  const Picture& picture_;
  const PictureFilters& filters_;
  const int64_t count_, pitch_;  // of the rows in `chroma_`
  Aligned<float> chroma_;
  Row row_{};
};

}  // namespace torchvid::host
