#include "index/formats.h"

#include <algorithm>

#include "failure.h"
#include "ffmpeg/libav.h"

namespace torchvid {
namespace {

constexpr int64_t Colour::* kCodes[] = {&Colour::primaries, &Colour::transfer, &Colour::matrix};

}  // namespace

Colour Colour::over(const Colour& container) const {
  Colour mixed = *this;
  if (full_range < 0) mixed.full_range = container.full_range;
  for (const auto code : kCodes) {
    if (this->*code == kUnspecified) mixed.*code = container.*code;
  }
  return mixed;
}

Colour Colour::without(const Colour& own) const {
  Colour rest;
  if (own.full_range < 0) rest.full_range = full_range;
  for (const auto code : kCodes) {
    if (own.*code == kUnspecified) rest.*code = this->*code;
  }
  return rest;
}

Orientation Orientation::from_matrix(int64_t a, int64_t b, int64_t c, int64_t d) {
  return std::abs(b) > std::abs(a) ? Orientation{true, b < 0, c < 0} : Orientation{false, d < 0, a < 0};
}

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  for (int64_t at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return text;
}

void check_size(int64_t width, int64_t height, const Limits& limits) {
  if (width * height <= limits.pixels) return;
  throw Failure{Failure::kOverLimit, "its pictures are " + std::to_string(width) + "x" + std::to_string(height) +
                                         ", over the limit of " + with_commas(limits.pixels) + " pixels"};
}

PictureFormat format_of(const SequenceFormat& sequence, const Colour& container, int64_t width, int64_t height,
                        const Limits& limits) {
  constexpr int64_t kFirstH264Profile = 44;  // HEVC's are all lower
  constexpr int64_t kRgbMatrix = 0;
  constexpr const char* kFamilies[] = {"gray", "yuv420p", "yuv422p", "yuv444p"};
  check_size(sequence.width, sequence.height, limits);
  // Like FFmpeg, let the container trim the padding of an H.264 stream that does not, such as 1088 rows to 1080.
  const auto padded = [](int64_t side) { return (side + 15) / 16 * 16; };
  const bool is_trimmed = sequence.profile >= kFirstH264Profile && !sequence.is_cropped &&
                          padded(width) == sequence.width && padded(height) == sequence.height;
  const bool is_rgb = sequence.chroma_format == 3 && sequence.matrix == kRgbMatrix;
  return {.width = is_trimmed ? width : sequence.width,
          .height = is_trimmed ? height : sequence.height,
          .pixel_format = (is_rgb ? "gbrp" : kFamilies[sequence.chroma_format]) +
                          (sequence.depth > 8 ? std::to_string(sequence.depth) + "le" : ""),
          .depth = sequence.depth,
          .is_rgb = is_rgb,
          .colour = Colour{sequence.full_range, sequence.primaries, sequence.transfer, sequence.matrix}.over(container),
          .chroma_location = sequence.chroma_location};
}

PictureFormat format_of(const Glimpse& glimpse, const std::string& codec_name, const Colour& container,
                        const Limits& limits) {
  using libav::PixelFormat;
  constexpr const char* kFullRangeFamilies[] = {"yuvj", "gray", "ya", "mono"};
  constexpr const char* kCodecsWithCentredChroma[] = {"mjpeg", "mpeg1video", "h263", "flv1", "theora"};
  check_size(glimpse.width, glimpse.height, limits);
  const PixelFormat& layout = libav::layout_of(libav::api().find_format(glimpse.pixel_format.c_str()));
  PictureFormat format{.width = glimpse.width,
                       .height = glimpse.height,
                       .pixel_format = glimpse.pixel_format,
                       .is_rgb = (layout.flags & (PixelFormat::kRgb | PixelFormat::kPalette)) != 0,
                       .colour = glimpse.tags.colour().over(container),
                       .chroma_location = std::ranges::count(kCodecsWithCentredChroma, codec_name)};
  const auto is_of = [&](const char* family) { return glimpse.pixel_format.starts_with(family); };
  if (format.is_rgb || (format.colour.full_range < 0 && std::ranges::any_of(kFullRangeFamilies, is_of))) {
    format.colour.full_range = true;
  }
  for (const auto& component : std::span(layout.components, layout.component_count)) {
    format.depth = std::clamp<int64_t>(component.depth, format.depth, 16);
  }
  return format;
}

Orientation orientation_of(const Glimpse& glimpse) {
  const auto& matrix = glimpse.display_matrix;
  return matrix.size() == 9 ? Orientation::from_matrix(matrix[0], matrix[1], matrix[3], matrix[4]) : Orientation();
}

}  // namespace torchvid
