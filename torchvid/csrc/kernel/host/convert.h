// The conversion of a picture on the CPU.
//
// This file and those that it includes, down to variants.h, are compiled once for each instruction set. `Cpu` is that
// set's operations on vectors, as portable.cpp describes them. Every function here must depend on it, or the linker
// could give one processor another's copy. For the same reason, any other header must be included by variants.h.
#pragma once

#include "kernel/host/full_size.h"
#include "kernel/host/resampler.h"
#include "kernel/host/writer.h"

namespace torchvid::host {

// A resampled row of each plane, padded to whole vectors.
template <typename Cpu>
struct BandRow {
  float *y, *u, *v;

  TORCHVID_INLINE std::array<Yuv<Cpu>, 1> operator()(int64_t x) const {
    return {{{Cpu::load(y + x), Cpu::load(u + x), Cpu::load(v + x)}}};
  }
};

// Replaces Y, U and V with R, G and B in 0..1. The compiler uses vectors here only if the transfer is a constant.
template <typename Cpu, Transfer kTransfer>
void map_tones(View view, int64_t count, float* __restrict a, float* __restrict b, float* __restrict c) {
  view.transfer = kTransfer;
  for (int64_t x = 0; x < count; ++x) {
    const Rgb rgb = tone_map(view, to_rgb(view, a[x], b[x], c[x]), kTabulatedCurves);
    a[x] = rgb.r, b[x] = rgb.g, c[x] = rgb.b;
  }
}

// A band of a few rows stays in the cache from one step to the next.
template <typename Cpu, typename Sample, typename As>
void convert_in_bands(const Conversion& conversion, const PictureFilters& filters, Writer<Cpu, As>& writer) {
  constexpr int64_t kBandSamples = 2048, kMaxBandHeight = 8;  // of each plane
  const View& view = conversion.view;
  const int64_t pitch = round_up(view.x.size, Cpu::kShape.lanes);
  const int height = std::clamp<int64_t>(kBandSamples / pitch, 1, kMaxBandHeight);
  Resampler<Cpu> luma(filters.luma, height, pitch), chroma(filters.chroma, height, pitch);
  Aligned<float> memory(3 * height * pitch);
  float* const bands[3] = {memory.data(), memory.data() + height * pitch, memory.data() + 2 * height * pitch};
  for (int top = 0; top < view.y.size; top += height) {
    const int rows = std::min<int>(height, view.y.size - top);
    for (int index = 0; index < 3; ++index) {
      if (conversion.picture.planes[index]) {
        (index ? chroma : luma).resample(Plane<Sample>(conversion.picture, index), top, rows, bands[index]);
      } else {
        std::fill_n(bands[index], rows * pitch, kNeutralChroma);
      }
    }
    if (view.transfer != Transfer::kAsStored) {
      const auto map = view.transfer == Transfer::kPq ? map_tones<Cpu, Transfer::kPq> : map_tones<Cpu, Transfer::kHlg>;
      map(view, rows * pitch, bands[0], bands[1], bands[2]);
    }
    for (int row = 0; row < rows; ++row) {
      writer.write(top + row, BandRow<Cpu>{bands[0] + row * pitch, bands[1] + row * pitch, bands[2] + row * pitch});
    }
  }
}

template <typename Cpu, typename Sample, typename As>
void convert_as(const Conversion& conversion, std::span<const Target> targets) {
  const PictureFilters& filters = filters_for(conversion, Cpu::kShape);
  Writer<Cpu, As> writer(conversion.view, targets);
  if (!FullSizeRows<Cpu, Sample>::suits(conversion, filters))
    return convert_in_bands<Cpu, Sample>(conversion, filters, writer);
  FullSizeRows<Cpu, Sample> rows(conversion, filters);
  for (int y = 0; y < conversion.view.y.size; ++y) writer.write(y, rows.row(y));
}

template <typename Cpu>
void convert(const Conversion& conversion, std::span<const Target> targets) {
  with_sample_type(conversion.picture, [&]<typename Sample>(Sample) {
    with_output_type(conversion.view.output,
                     [&]<typename As>(As) { convert_as<Cpu, Sample, As>(conversion, targets); });
  });
}

}  // namespace torchvid::host
