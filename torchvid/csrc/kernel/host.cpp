#include "kernel/host.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "kernel/host/variants.h"
#include "kernel/lookup.h"
#include "kernel/vectors.h"

namespace torchvid {
namespace {

auto widest_conversion([[maybe_unused]] int max_vector_bits) {
#ifdef __x86_64__
  const int bits = usable_vector_bits(max_vector_bits);
  if (bits > 128) return bits == 512 ? host::convert_with_avx512 : host::convert_with_avx2;
#endif
  return host::convert_portably;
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
        host::scatter(colour.data(), pixels, pixels, to, std::abs(along.stride), view.channel_stride);
      }
    }
  };
  paint(-across.before, across.before, -along.before, along.whole());
  paint(0, across.size, -along.before, along.before);
  paint(0, across.size, along.size, along.after);
  paint(across.size, across.after, -along.before, along.whole());
}

// Neighbours often fall in one bin, so both ways to count use several tallies, which keeps increments from waiting on
// each other. The padding keeps the tallies of one bin from lying a multiple of 4 KiB apart, which would look like one
// address.
constexpr int kTallyPadding = 16;

template <typename Sample>
void count_singly(const Picture picture, const Plane<Sample> plane, int32_t* counts) {
  constexpr int kTallies = 8;
  int32_t tallies[kTallies][kHistogramBins + kTallyPadding] = {};
  const auto bin_of = [&](Sample sample) { return sizeof(Sample) == 1 ? sample : histogram_bin(picture, sample); };
  for (int y = 0; y < plane.height; ++y) {
    const Sample *sample = plane.row(y), *const end = sample + plane.width;
    while (end - sample >= kTallies) {
      for (auto& tally : tallies) ++tally[bin_of(*sample++)];
    }
    while (sample < end) ++tallies[0][bin_of(*sample++)];
  }
  for (const auto& tally : tallies) std::transform(counts, counts + kHistogramBins, tally, counts, std::plus());
}

// Has a bin for each pair of bytes. That halves the increments, but the tallies take a megabyte to clear and add up.
void count_in_pairs(const Plane<uint8_t> plane, int32_t* counts) {
  constexpr int kTallies = 4;
  std::vector<std::array<int32_t, kHistogramBins * kHistogramBins + kTallyPadding>> tallies(kTallies);
  for (int y = 0; y < plane.height; ++y) {
    const uint8_t *sample = plane.row(y), *const end = sample + plane.width;
    while (end - sample >= 2 * kTallies) {
      for (int tally = 0; tally < kTallies; ++tally, sample += 2) ++tallies[tally][sample[0] | sample[1] << 8];
    }
    while (sample < end) ++counts[*sample++];
  }
  for (const auto& tally : tallies) {
    for (int second = 0; second < kHistogramBins; ++second) {
      const int32_t* const by_first = &tally[second * kHistogramBins];
      std::transform(counts, counts + kHistogramBins, by_first, counts, std::plus());
      counts[second] += std::reduce(by_first, by_first + kHistogramBins);
    }
  }
}

template <typename Sample>
void count_samples(const Picture& picture, int32_t* histograms) {
  constexpr int64_t kMinSamplesForPairs = 1'000'000;
  std::fill_n(histograms, 3 * kHistogramBins, 0);
  for (int index = 0; index < 3 && picture.planes[index]; ++index) {
    const Plane<Sample> plane(picture, index);
    const std::span counts(histograms + index * kHistogramBins, kHistogramBins);
    const bool suits_pairs = sizeof(Sample) == 1 && int64_t{plane.width} * plane.height >= kMinSamplesForPairs;
    suits_pairs ? count_in_pairs({picture, index}, counts.data()) : count_singly(picture, plane, counts.data());
    for (int32_t& count : counts) count *= plane.pixels_per_sample;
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
        widest_conversion(max_vector_bits_)(Conversion(picture, view), alike);
        if (view.has_border()) paint_border<As>(view, alike);
      });
    }
  });
}

}  // namespace torchvid
