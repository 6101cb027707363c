#include "index/formats.h"

#include <algorithm>

#include "failure.h"
#include "libav/libav.h"

namespace torchvid {
namespace {

constexpr int64_t Colour::* kCodes[] = {&Colour::primaries, &Colour::transfer, &Colour::matrix};

bool has_chroma(const PictureFormat& format) {
  const auto is_of = [&](const char* family) { return format.pixel_format.starts_with(family); };
  return !format.is_rgb && std::ranges::none_of(std::array{"gray", "ya", "mono"}, is_of);
}

}  // namespace

Colour Colour::over(const Colour& container) const {
  Colour mixed = *this;
  if (full_range < 0) mixed.full_range = container.full_range;
  for (const auto code : kCodes) {
    if (this->*code == kUnspecifiedColour) mixed.*code = container.*code;
  }
  return mixed;
}

Colour Colour::without(const Colour& own) const {
  Colour rest;
  if (own.full_range < 0) rest.full_range = full_range;
  for (const auto code : kCodes) {
    if (own.*code == kUnspecifiedColour) rest.*code = this->*code;
  }
  return rest;
}

Crop Crop::within(const PictureFormat& picture) const {
  const bool fits =
      std::min({top, bottom, left, right}) >= 0 && top + bottom < picture.height && left + right < picture.width;
  return fits ? *this : Crop();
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
  PictureFormat format{
      .width = is_trimmed ? width : sequence.width,
      .height = is_trimmed ? height : sequence.height,
      .pixel_format = (is_rgb ? "gbrp" : kFamilies[sequence.chroma_format]) +
                      (sequence.depth > 8 ? std::to_string(sequence.depth) + "le" : ""),
      .depth = sequence.depth,
      .is_rgb = is_rgb,
      .colour = Colour{sequence.full_range, sequence.primaries, sequence.transfer, sequence.matrix}.over(container),
      .chroma_location = sequence.chroma_location};
  // FFmpeg decodes H.264 without colour to YUV, whose range it heeds. Any other grey keeps its stored values.
  if (sequence.chroma_format == 0 && sequence.profile < kFirstH264Profile) format.colour.full_range = true;
  return format;
}

PictureFormat format_of(const Glimpse& glimpse, const std::string& codec_name, const Colour& container,
                        const Limits& limits) {
  using libav::PixelFormat;
  constexpr const char* kCodecsWithCentredChroma[] = {"mjpeg",  "mpeg1video", "h263",     "flv1",
                                                      "theora", "webp",       "webp_anim"};
  check_size(glimpse.width, glimpse.height, limits);
  const PixelFormat& layout = libav::layout_of(libav::api().find_format(glimpse.pixel_format.c_str()));
  PictureFormat format{.width = glimpse.width,
                       .height = glimpse.height,
                       .pixel_format = glimpse.pixel_format,
                       .is_rgb = (layout.flags & (PixelFormat::kRgb | PixelFormat::kPalette)) != 0,
                       .colour = glimpse.tags.colour().over(container),
                       .chroma_location = std::ranges::count(kCodecsWithCentredChroma, codec_name)};
  if (codec_name == "av1" && glimpse.chroma_location >= 0) format.chroma_location = glimpse.chroma_location;
  const bool is_jpeg = glimpse.pixel_format.starts_with("yuvj");
  if (!has_chroma(format) || (format.colour.full_range < 0 && is_jpeg)) format.colour.full_range = true;
  for (const auto& component : std::span(layout.components, layout.component_count)) {
    format.depth = std::clamp<int64_t>(component.depth, format.depth, 16);
  }
  return format;
}

Colour colour_of(const FfmpegTags& picture, Codec codec, const PictureFormat& format) {
  const bool may_change = (codec == Codec::kOther || codec == Codec::kMpeg4) && has_chroma(format);
  if (!may_change) return format.colour;
  PictureFormat own = format;
  own.colour = picture.colour().over(format.colour);
  return check_colour(own), own.colour;
}

void check_colour(const PictureFormat& format) {
  constexpr std::pair<int64_t, const char*> kInconvertible[] = {
      {10, "BT.2020 with constant luminance"},
      {11, "Y'D'zD'x (SMPTE ST 2085)"},
      {Colour::kFromPrimaries, "derived from unusual primaries"},
      {13, "of constant luminance"},
      {14, "ICtCp"},
      {15, "IPT-C2"},
      {16, "YCgCo-Re"},
      {17, "YCgCo-Ro"}};
  constexpr int64_t kUsualPrimaries[] = {1, 9, 12};
  const auto [range, primaries, transfer, matrix] = format.colour;
  const auto found = std::ranges::find(kInconvertible, matrix, [](const auto& each) { return each.first; });
  if (found == std::end(kInconvertible) || !has_chroma(format)) return;
  if (matrix == Colour::kFromPrimaries && std::ranges::count(kUsualPrimaries, primaries)) return;
  throw Failure{Failure::kNotAVideo, std::string("its colours are ") + found->second +
                                         ", which torchvid cannot turn into RGB; convert it to ordinary YCbCr first"};
}

void refuse_dolby_vision() {
  throw Failure{
      Failure::kNotAVideo,
      "its colours are Dolby Vision's own IPT, as in profile 5, which torchvid cannot turn into RGB; convert it "
      "to HDR10 or SDR first"};
}

void refuse_still_image() {
  throw Failure{Failure::kNotAVideo, "it is a still image, and of those torchvid reads JPEG, PNG, WebP, BMP and TIFF"};
}

std::optional<Turn> turn_of(const Glimpse& glimpse) {
  const auto& matrix = glimpse.display_matrix;
  return matrix.size() == 9 ? std::optional(Turn{matrix[0], matrix[1], matrix[3], matrix[4]}) : std::nullopt;
}

Orientation orientation_of(std::optional<Turn> container, std::optional<Turn> bitstream) {
  for (const auto& turn : {container, bitstream}) {
    const auto [a, b, c, d] = turn.value_or(Turn{});
    if (std::abs(b) > std::abs(a)) return {true, b < 0, c < 0};
    if (a < 0 || d < 0) return {false, d < 0, a < 0};
  }
  return {};
}

}  // namespace torchvid
