// The kernel on the CPU. It works on bands of up to eight output rows, which stay in the cache. The vertical pass runs
// along rows. The band is then transposed, so that the horizontal pass, too, multiplies whole vectors by one weight.
#include "kernel/host.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernel/lookup.h"
#include "kernel/vectors.h"

namespace torchvid {
namespace {

constexpr int kLanes = 8;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(sizeof(float)), may_alias));

constexpr int kCacheLine = 64, kFloatsPerLine = kCacheLine / sizeof(float);

int whole_lines(int floats) { return (floats + kFloatsPerLine - 1) / kFloatsPerLine * kFloatsPerLine; }

// Starts on a cache line. A vector that straddles two costs two loads or stores.
class Scratch {
 public:
  explicit Scratch(int floats, float value = 0) : lines_(floats / kFloatsPerLine) {
    std::fill_n(data(), floats, value);
  }

  TORCHVID_INLINE float* data() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(kCacheLine) Line {
    float values[kFloatsPerLine];
  };
  std::vector<Line> lines_;
};

// The normalised weights of an axis. Every pixel has the same number of taps, padded with zeros.
struct Filter {
  Filter(const Axis& axis, int size) : firsts(whole_lines(size)) {
    begin = axis.taps(0).first;
    end = axis.taps(size - 1).last;
    for (int i = 0; i < size; ++i) taps = std::max(taps, axis.taps(i).last - axis.taps(i).first);
    weights.resize(firsts.size() * taps);
    for (int i = 0; i < size; ++i) {
      const Taps own = axis.taps(i);
      const int first = std::min(own.first, end - taps);
      float* row = &weights[i * taps + own.first - first];
      float sum = 0;
      for (int j = own.first; j < own.last; ++j) sum += row[j - own.first] = axis.weight(own, j);
      for (int j = own.first; j < own.last; ++j) row[j - own.first] /= sum;
      firsts[i] = first - begin;
    }
    is_copy = taps == 1 && axis.step == 1 && end - begin == size;
    if (taps == 2 && axis.step == 0.5f) find_doubling(size);
  }

  int begin, end;  // the samples that any pixel reads
  int taps = 1;
  bool is_copy;
  std::vector<int> firsts;  // from `begin`
  std::vector<float> weights;
  // Pairs of pixels, each like the pair before but one sample on, as in the chroma of a picture that keeps its size.
  int doubling_begin = 0, doubling_end = 0;

 private:
  void find_doubling(int size) {
    const auto repeats = [&](int i) {
      return firsts[i] == firsts[i - 2] + 1 && std::equal(&weights[2 * i], &weights[2 * i] + 2, &weights[2 * i - 4]);
    };
    constexpr int kEdge = 2;  // pixels at either end whose taps may be cut short
    int stop = kEdge + 2;
    while (stop < size && repeats(stop)) ++stop;
    if (stop <= size && stop >= size - kEdge) doubling_begin = kEdge, doubling_end = stop / 2 * 2;
  }
};

TORCHVID_INLINE void transpose(const float* from, size_t from_pitch, float* to, size_t to_pitch) {
  Lanes rows[kLanes], pairs[kLanes], fours[kLanes];
  for (int i = 0; i < kLanes; ++i) rows[i] = *reinterpret_cast<const Lanes*>(from + i * from_pitch);
#ifdef __clang__
#define TORCHVID_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
  using Indices = int __attribute__((vector_size(sizeof(Lanes))));
#define TORCHVID_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Indices{__VA_ARGS__})
#endif
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = TORCHVID_SHUFFLE(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = TORCHVID_SHUFFLE(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < kLanes; i += 2) {
    const int first = i / 4 * 4 + i / 2 % 2;
    fours[i] = TORCHVID_SHUFFLE(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    fours[i + 1] = TORCHVID_SHUFFLE(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < kLanes / 2; ++i) {
    *reinterpret_cast<Lanes*>(to + i * to_pitch) = TORCHVID_SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    *reinterpret_cast<Lanes*>(to + (i + 4) * to_pitch) =
        TORCHVID_SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// Resamples planes of one size, a band at a time.
class BandResampler {
 public:
  BandResampler(const Resampling& resampling, const View& view, float gain)
      : x_(resampling.x, view.x.size),
        y_(resampling.y, view.y.size),
        gain_(gain),
        pitch_(whole_lines(x_.end - x_.begin)),
        rows_(x_.is_copy ? 0 : band_height() * pitch_),
        columns_(band_height() == 1 ? 0 : kLanes * pitch_) {}

  // One row at a time stays in the nearest cache, where nothing needs transposing.
  int band_height() const { return x_.is_copy || x_.doubling_end ? 1 : kLanes; }

  // The rows of `band` are whole cache lines.
  template <typename Sample>
  TORCHVID_INLINE void resample(const Plane<Sample>& plane, int first_row, int row_count, float* band) {
    for (int row = 0; row < row_count; ++row) {
      float* finished = band + row * x_.firsts.size();
      float* to = x_.is_copy ? finished : rows_.data() + row % band_height() * pitch_;
      plane.step == 1 ? blend_rows<1>(plane, first_row + row, to) : blend_rows<2>(plane, first_row + row, to);
      if (x_.doubling_end) double_row(to, finished);
    }
    if (band_height() == 1) return;
    for (int64_t x = 0; x < pitch_; x += kLanes)
      transpose(rows_.data() + x, pitch_, columns_.data() + x * kLanes, kLanes);
    for (size_t x = 0; x < x_.firsts.size(); x += kLanes) blend_columns(x, band);
  }

 private:
  // Taps are taken in pairs, which halves the passes over `to`.
  template <int kStep, typename Sample>
  TORCHVID_INLINE void blend_rows(const Plane<Sample>& plane, int y, float* __restrict to) const {
    const int count = x_.end - x_.begin, taps = y_.taps;
    const float* weights = &y_.weights[y * taps];
    const auto samples = [&](int tap) { return plane.row(y_.begin + y_.firsts[y] + tap) + x_.begin * kStep; };
    int tap = taps % 2;
    if (tap == 1) {
      const Sample* a = samples(0);
      const float weight = weights[0] * gain_;
      for (int64_t x = 0; x < count; ++x) to[x] = weight * a[x * kStep];
    }
    for (; tap < taps; tap += 2) {
      const Sample *a = samples(tap), *b = samples(tap + 1);
      const float weight_a = weights[tap] * gain_, weight_b = weights[tap + 1] * gain_;
      if (tap == 0) {
        for (int64_t x = 0; x < count; ++x) to[x] = weight_a * a[x * kStep] + weight_b * b[x * kStep];
      } else {
        for (int64_t x = 0; x < count; ++x) to[x] = to[x] + weight_a * a[x * kStep] + weight_b * b[x * kStep];
      }
    }
  }

  // Gives what blend_columns would, with no need to transpose.
  TORCHVID_INLINE void double_row(const float* __restrict from, float* __restrict to) const {
    const size_t begin = x_.doubling_begin, end = x_.doubling_end;
    const auto blend = [](const float* weights, const float* at) { return weights[1] * at[1] + weights[0] * at[0]; };
    for (size_t x = 0; x < begin; ++x) to[x] = blend(&x_.weights[2 * x], from + x_.firsts[x]);
    for (size_t x = end; x < x_.firsts.size(); ++x) to[x] = blend(&x_.weights[2 * x], from + x_.firsts[x]);
    float weights[4];
    std::copy_n(&x_.weights[2 * begin], 4, weights);
    const float *even = from + x_.firsts[begin], *odd = from + x_.firsts[begin + 1];
    for (size_t i = 0; i < (end - begin) / 2; ++i) {
      to[begin + 2 * i] = blend(weights, even + i), to[begin + 2 * i + 1] = blend(weights + 2, odd + i);
    }
  }

  TORCHVID_INLINE void blend_columns(size_t x, float* band) {
    const int64_t taps = x_.taps;
    const Lanes* columns = reinterpret_cast<const Lanes*>(columns_.data());
    const float* weights = &x_.weights[x * taps];
    const int* firsts = &x_.firsts[x];
    Lanes sums[kLanes] = {};
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int i = 0; i < kLanes; ++i) sums[i] += weights[i * taps + tap] * columns[firsts[i] + tap];
    }
    transpose(reinterpret_cast<const float*>(sums), kLanes, band + x, x_.firsts.size());
  }

  Filter x_, y_;
  float gain_;
  int pitch_;
  Scratch rows_, columns_;
};

// A curve on 0..1 as a table, since powf does not vectorise. Steep curves are tabulated over a fourth root.
template <bool kIsSteep>
class Table {
 public:
  explicit Table(float (ExactCurves::*curve)(float) const) {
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

const struct {
  Table<false> pq_to_light{&ExactCurves::pq_to_light}, hlg_to_scene{&ExactCurves::hlg_to_scene};
  Table<true> hlg_gain{&ExactCurves::hlg_gain}, to_sdr_signal{&ExactCurves::to_sdr_signal};
} kTabulatedCurves;

template <typename As, bool kToneMap>
TORCHVID_INLINE void colour_row(const View view, const float* y, const float* u, const float* v,
                                typename As::Element* __restrict r, typename As::Element* __restrict g,
                                typename As::Element* __restrict b) {
  for (int x = 0; x < view.x.size; ++x) {
    Rgb rgb = to_rgb(view, y[x], u[x], v[x]);
    if constexpr (kToneMap) rgb = tone_map(view, rgb, kTabulatedCurves);
    r[x] = to_element<As>(view, 0, rgb.r), g[x] = to_element<As>(view, 1, rgb.g), b[x] = to_element<As>(view, 2, rgb.b);
  }
}

// Spreads a row's three channels, which lie `count` apart in `from`. Constant strides let the compiler use vectors,
// as do 64-bit indices: Python's build flags oblige narrower ones to wrap around.
template <typename Element>
TORCHVID_INLINE void scatter(const Element* __restrict from, int64_t count, Element* __restrict to, int64_t stride,
                             int64_t channel_stride) {
  const auto interleave = [&](int64_t step) {
    for (int64_t x = 0; x < count; ++x) {
      for (int channel = 0; channel < 3; ++channel) to[x * step + channel] = from[channel * count + x];
    }
  };
  const auto spread = [&](int64_t step) {
    for (int channel = 0; channel < 3; ++channel) {
      for (int64_t x = 0; x < count; ++x) to[channel * channel_stride + x * step] = from[channel * count + x];
    }
  };
  if (stride == 3 && channel_stride == 1) return interleave(3);
  stride == 1 ? spread(1) : stride == -1 ? spread(-1) : spread(stride);
}

// A batch is far larger than the cache. Without this, the stores to each row would wait for memory.
constexpr int kRowsAhead = 4;

template <typename Element>
TORCHVID_INLINE void prefetch(const Element* row, const View& view) {
  for (int channel = 0; channel < 3; ++channel) {
    for (int x = 0; x < view.x.size; x += kCacheLine / sizeof(Element)) {
      __builtin_prefetch(row + channel * view.channel_stride + x, 0, 2);
    }
  }
}

// The targets all have the conversion's view. Clips that overlap want one picture several times.
template <typename Sample, typename As>
TORCHVID_INLINE void convert_picture(const Conversion& conversion, std::span<const Target> targets) {
  using Element = typename As::Element;
  const View& view = conversion.view;
  BandResampler luma(conversion.luma, view, conversion.to_8_bits),
      chroma(conversion.chroma, view, conversion.to_8_bits);
  const int band_height = std::max(luma.band_height(), chroma.band_height());
  const int width = view.x.size, pitch = whole_lines(width), band_size = band_height * pitch;
  Scratch bands(3 * band_size, kNeutralChroma);
  std::vector<Element> staging(3 * width);
  for (int top = 0; top < view.y.size; top += band_height) {
    const int rows = std::min<int>(band_height, view.y.size - top);
    for (int index = 0; index < 3 && conversion.picture.planes[index]; ++index) {
      (index ? chroma : luma)
          .resample(Plane<Sample>(conversion.picture, index), top, rows, bands.data() + index * band_size);
    }
    for (int row = 0; row < rows; ++row) {
      const auto row_of = [&](const Target& target) {
        return static_cast<Element*>(target.address) + view.origin + (top + row) * view.y.stride;
      };
      if (view.x.stride == 1 && top + row + kRowsAhead < view.y.size) {
        for (const Target& target : targets) prefetch(row_of(target) + kRowsAhead * view.y.stride, view);
      }
      const bool is_direct = view.x.stride == 1 && targets.size() == 1;
      Element* r = is_direct ? row_of(targets[0]) : staging.data();
      const int64_t apart = is_direct ? view.channel_stride : width;
      const float* y = bands.data() + row * pitch;
      if (view.transfer == Transfer::kAsStored) {
        colour_row<As, false>(view, y, y + band_size, y + 2 * band_size, r, r + apart, r + 2 * apart);
      } else {
        colour_row<As, true>(view, y, y + band_size, y + 2 * band_size, r, r + apart, r + 2 * apart);
      }
      if (is_direct) continue;
      for (const Target& target : targets) scatter(r, width, row_of(target), view.x.stride, view.channel_stride);
    }
  }
}

template <typename As>
void paint_border(const View& view, std::span<const Target> targets) {
  using Element = typename As::Element;
  // Lines run through memory in order, however the picture is turned or flipped.
  const bool is_turned = std::abs(view.y.stride) < std::abs(view.x.stride);
  const Extent &along = is_turned ? view.y : view.x, &across = is_turned ? view.x : view.y;
  const auto paint = [&](int64_t first_line, int64_t lines, int64_t first_pixel, int64_t pixels) {
    if (pixels == 0) return;
    std::vector<Element> colour;
    for (const float value : view.fill) colour.insert(colour.end(), pixels, As::round(value));
    const int64_t start = view.origin + (along.stride < 0 ? first_pixel + pixels - 1 : first_pixel) * along.stride;
    for (const Target& target : targets) {
      for (int64_t line = first_line; line < first_line + lines; ++line) {
        Element* to = static_cast<Element*>(target.address) + (start + line * across.stride);
        scatter(colour.data(), pixels, to, std::abs(along.stride), view.channel_stride);
      }
    }
  };
  paint(-across.before, across.before, -along.before, along.whole());
  paint(0, across.size, -along.before, along.before);
  paint(0, across.size, along.size, along.after);
  paint(across.size, across.after, -along.before, along.whole());
}

template <typename Sample>
void count_samples(const Picture& picture, int32_t* histograms) {
  std::fill_n(histograms, 3 * kHistogramBins, 0);
  for (int index = 0; index < 3 && picture.planes[index]; ++index) {
    const Plane<Sample> plane(picture, index);
    // Neighbours often fall in one bin; separate tallies keep their increments from waiting on each other.
    constexpr int kTallies = 4;
    int32_t tallies[kTallies][kHistogramBins] = {};
    for (int y = 0; y < plane.height; ++y) {
      const Sample* row = plane.row(y);
      for (int x = 0; x < plane.width; ++x) ++tallies[x % kTallies][histogram_bin(picture, row[x * plane.step])];
    }
    for (const auto& tally : tallies) {
      for (int bin = 0; bin < kHistogramBins; ++bin) {
        histograms[index * kHistogramBins + bin] += tally[bin] * plane.pixels_per_sample;
      }
    }
  }
}

template <typename Sample, typename Element>
void look_up_picture(const Picture picture, const View view, void* frame) {
  const Plane<Sample> luma(picture, 0);
  std::vector<int> columns(view.x.size);
  for (int x = 0; x < view.x.size; ++x) columns[x] = nearest_sample(view.x, picture.width, x);
  for (int y = -view.y.before; y < view.y.size + view.y.after; ++y) {
    const Sample* row = y >= 0 && y < view.y.size ? luma.row(nearest_sample(view.y, picture.height, y)) : nullptr;
    for (int x = -view.x.before; x < view.x.size + view.x.after; ++x) {
      const bool is_inside = x >= 0 && x < view.x.size;
      look_up<Sample, Element>(picture, view, is_inside ? row : nullptr, is_inside ? columns[x] : 0, frame, x, y);
    }
  }
}

}  // namespace

void HostConverter::convert(const Picture& picture, std::span<const Target> targets) {
  with_sample_type(picture, [&]<typename Sample>(Sample) {
    while (!targets.empty()) {
      const View& view = *targets[0].view;
      const auto other = std::ranges::find_if(targets, [&](const Target& target) { return target.view != &view; });
      const auto alike = targets.first(other - targets.begin());
      targets = targets.subspan(alike.size());
      if (view.output == Output::kHistograms) {
        for (const Target& target : alike) count_samples<Sample>(picture, static_cast<int32_t*>(target.address));
      }
      with_element_type(view.lookup, [&]<typename Element>(Element) {
        for (const Target& target : alike) look_up_picture<Sample, Element>(picture, view, target.address);
      });
      with_output_type(view.output, [&]<typename As>(As) {
        Variants<convert_picture<Sample, As>>::widest(max_vector_bits_)(Conversion(picture, view), alike);
        if (view.has_border()) paint_border<As>(view, alike);
      });
    }
  });
}

}  // namespace torchvid
