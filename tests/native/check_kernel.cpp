// Checks each variant of the CPU's conversion against kernel/arithmetic.h, applied pixel by pixel.
// Under AddressSanitizer, any read beyond a plane shows, since each is allocated alone and has no padding.
// Arguments: FFmpeg's library, which it ignores, and the number of rounds.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "kernel/arithmetic.h"
#include "kernel/host.h"

using namespace torchvid;

namespace {

std::mt19937 generator;

int between(int low, int high) { return low + generator() % (high - low + 1); }
bool one_in(int count) { return between(1, count) == 1; }

struct OwnedPicture {
  Picture picture;
  std::vector<uint8_t> planes[3];
};

OwnedPicture any_picture() {
  OwnedPicture owned{};
  Picture& picture = owned.picture;
  picture.width = one_in(4) ? between(1, 40) : between(1, 700), picture.height = between(1, one_in(4) ? 90 : 12);
  picture.chroma_shift_x = one_in(2) ? 1 : between(0, 2), picture.chroma_shift_y = between(0, 1);
  picture.chroma_step = 1, picture.depth = one_in(2) ? 8 : between(9, 16);
  const int sample_size = picture.depth > 8 ? 2 : 1, peak = (1 << picture.depth) - 1;
  const bool is_extreme = one_in(4);
  for (int index = 0, count = one_in(8) ? 1 : 3; index < count; ++index) {
    const Plane<uint8_t> plane(picture, index);
    std::vector<uint8_t>& bytes = owned.planes[index];
    bytes.resize(plane.width * plane.height * sample_size);
    for (size_t at = 0; at < bytes.size(); at += sample_size) {
      const uint16_t sample = is_extreme ? peak * between(0, 1) : between(0, peak);
      std::memcpy(&bytes[at], &sample, sample_size);
    }
    const bool is_bottom_up = one_in(8);
    picture.pitches[index] = plane.width * sample_size * (is_bottom_up ? -1 : 1);
    picture.planes[index] = is_bottom_up ? bytes.data() + bytes.size() + picture.pitches[index] : bytes.data();
  }
  return owned;
}

Extent any_extent(int length, int largest_size, bool keeps_size) {
  const int start = one_in(3) ? 0 : between(0, length - 1), end = one_in(2) ? length : between(start + 1, length);
  Extent extent{.start = 1.0 * start / length, .end = 1.0 * end / length, .chroma_site = between(0, 2) / 2.0};
  const bool reads_outside = one_in(2);
  extent.low = reads_outside ? 0 : extent.start, extent.high = reads_outside ? 1 : extent.end;
  extent.size = keeps_size ? end - start : between(1, largest_size);
  return extent;
}

// Rows are one pixel longer than they need be, so that a write beyond one shows.
int64_t elements_of(const View& view) { return 3 * (view.x.size + 1) * (view.y.size + 1); }

View any_view(const Picture& picture) {
  const bool keeps_size = one_in(3);
  View view{.x = any_extent(picture.width, 150, keeps_size),
            .y = any_extent(picture.height, 20, keeps_size),
            .output = Output(between(0, 3)),
            .is_bicubic = !keeps_size && one_in(3),
            .to_rgb = {{0.0046, 0, 0.0063, -0.87}, {0.0046, -0.0015, -0.0032, 0.53}, {0.0046, 0.0079, 0, -1.09}}};
  for (int channel = 0; channel < 3; ++channel) {
    view.scale[channel] = view.output == Output::kUint8 ? 255 : 1 + channel;
    view.bias[channel] = view.output == Output::kUint8 ? 0 : 1;
  }
  const bool is_interleaved = one_in(3), is_turned = one_in(6);
  Extent &along = is_turned ? view.y : view.x, &across = is_turned ? view.x : view.y;
  view.channel_stride = is_interleaved ? 1 : elements_of(view) / 3;
  along.stride = is_interleaved ? 3 : 1, across.stride = along.stride * (along.size + 1);
  for (Extent* extent : {&view.x, &view.y}) {
    if (one_in(3)) view.origin += (extent->size - 1) * extent->stride, extent->stride *= -1;
  }
  return view;
}

template <typename Sample>
float resample(const Conversion& conversion, int index, int x, int y) {
  if (!conversion.picture.planes[index]) return kNeutralChroma;
  const Plane<Sample> plane(conversion.picture, index);
  const auto& [across, down] = index ? conversion.chroma : conversion.luma;
  const Taps columns = across.taps(x), rows = down.taps(y);
  double sum = 0, weights = 0;
  for (int row = rows.first; row < rows.last; ++row) {
    for (int column = columns.first; column < columns.last; ++column) {
      const double weight = across.weight(columns, column) * down.weight(rows, row);
      sum += weight * plane.row(row)[column], weights += weight;
    }
  }
  return sum / weights * conversion.to_8_bits;
}

// A value may be rounded the other way only if it is all but halfway. Values are positive, so their bits are in order.
template <typename Sample, typename As>
bool is_right(const Picture& picture, const View& view) {
  using Element = typename As::Element;
  constexpr float kTolerance = 1e-5;
  const Conversion conversion(picture, view);
  const std::vector<Element> untouched(elements_of(view), 77);
  std::vector<Element> lowest = untouched, highest = untouched;
  for (int y = 0; y < view.y.size; ++y) {
    for (int x = 0; x < view.x.size; ++x) {
      const auto plane = [&](int index) { return resample<Sample>(conversion, index, x, y); };
      const Rgb rgb = to_rgb(view, plane(0), plane(1), plane(2));
      for (int channel = 0; const float value : {rgb.r, rgb.g, rgb.b}) {
        const int64_t at = view.origin + y * view.y.stride + x * view.x.stride + channel * view.channel_stride;
        lowest[at] = to_element<As>(view, channel, value - kTolerance);
        highest[at] = to_element<As>(view, channel++, value + kTolerance);
      }
    }
  }
  for (const int bits : {128, 256, 512}) {
    std::vector<std::vector<Element>> frames(one_in(4) ? 2 : 1, untouched);
    std::vector<Target> targets;
    for (auto& frame : frames) targets.push_back({&view, frame.data()});
    HostConverter(bits).convert(picture, targets);
    for (const auto& frame : frames) {
      for (size_t at = 0; at < frame.size(); ++at) {
        if (frame[at] >= lowest[at] && frame[at] <= highest[at]) continue;
        std::fprintf(stderr, "with %d bits, element %zu is %g and not %g\n", bits, at, 1.0 * frame[at],
                     1.0 * lowest[at]);
        return false;
      }
    }
  }
  return true;
}

}  // namespace

int main(int, char** arguments) {
  const int rounds = std::atoi(arguments[2]);
  for (int round = 0; round < rounds; ++round) {
    generator.seed(round);
    const OwnedPicture owned = any_picture();
    const View view = any_view(owned.picture);
    bool has_passed = false;
    with_sample_type(owned.picture, [&]<typename Sample>(Sample) {
      with_output_type(view.output, [&]<typename As>(As) { has_passed = is_right<Sample, As>(owned.picture, view); });
    });
    if (!has_passed) return std::fprintf(stderr, "in round %d\n", round), 1;
  }
  std::printf("converted: %d\n", rounds);
}
