#include "kernel/host.h"

#include <algorithm>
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

template <typename Sample>
void count_samples(const Picture& picture, int32_t* histograms) {
  std::fill_n(histograms, 3 * kHistogramBins, 0);
  for (int index = 0; index < 3 && picture.planes[index]; ++index) {
    const Plane<Sample> plane(picture, index);
    // Neighbours often fall in one bin; separate tallies keep their increments from waiting on each other.
    constexpr int kTallies = 8;
    // The padding keeps the tallies of one bin from lying a multiple of 4 KiB apart, which would look like one address.
    int32_t tallies[kTallies][kHistogramBins + 16] = {};
    const auto bin_of = [picture](Sample sample) {
      return sizeof(Sample) == 1 ? sample : histogram_bin(picture, sample);
    };
    for (int y = 0; y < plane.height; ++y) {
      const Sample *sample = plane.row(y), *const end = sample + plane.width;
      while (end - sample >= kTallies) {
        for (auto& tally : tallies) ++tally[bin_of(*sample++)];
      }
      while (sample < end) ++tallies[0][bin_of(*sample++)];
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
        widest_conversion(max_vector_bits_)(Conversion(picture, view), alike);
        if (view.has_border()) paint_border<As>(view, alike);
      });
    }
  });
}

}  // namespace torchvid
