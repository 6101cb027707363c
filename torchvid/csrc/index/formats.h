// What a stream's pictures are: their size, their samples, their colour and which way up they go.
#pragma once

#include <string>

#include "parse/messages.h"
#include "parse/parameter_sets.h"

namespace torchvid {

// The records below are mirrored by torchvid.engine.records.

// From torchvid.limits.
struct Limits {
  int64_t frames, pixels, expansion;
};

// Files write a zero for "unknown".
struct Ratio {
  bool is_known() const { return numerator > 0 && denominator > 0; }
  Ratio otherwise(Ratio other) const { return is_known() ? *this : other; }
  double times(int64_t count) const { return static_cast<double>(count) * numerator / denominator; }

  int64_t numerator = 0, denominator = 0;
};

// Code points of ITU-T H.273, which FFmpeg shares.
struct Colour {
  static constexpr int64_t kFromPrimaries = 12;  // a matrix

  // These tags, with the container's where they say nothing.
  Colour over(const Colour& container) const;
  // These tags, with each one that `own` states reset to unspecified.
  Colour without(const Colour& own) const;
  auto operator<=>(const Colour&) const = default;

  int64_t full_range = -1;  // -1 if unstated
  int64_t primaries = kUnspecifiedColour, transfer = kUnspecifiedColour, matrix = kUnspecifiedColour;
};

// A stored picture, before rotation.
struct PictureFormat {
  int64_t width = 0, height = 0;
  std::string pixel_format;  // FFmpeg's name
  int64_t depth = 8;
  bool is_rgb = false;
  Colour colour;
  int64_t chroma_location = 0;
};

// The stored pixels that a container hides on each side of the first picture. Later pictures lose the same shares.
struct Crop {
  // This crop, or no crop if this one would leave no pixel of the picture.
  Crop within(const PictureFormat& picture) const;

  int64_t top = 0, bottom = 0, left = 0, right = 0;
};

// How a stored picture is shown: cropped, transposed, and then with its rows or its columns in reverse.
struct Orientation {
  bool transposed = false, reverses_rows = false, reverses_columns = false;
};

// Colour tags as FFmpeg holds them, with its own codes for the range.
struct FfmpegTags {
  static FfmpegTags of(const Colour& colour) {
    return {colour.full_range + 1, colour.primaries, colour.transfer, colour.matrix};
  }
  Colour colour() const { return {range == 1 || range == 2 ? range - 1 : -1, primaries, transfer, matrix}; }

  int64_t range = 0;
  int64_t primaries = kUnspecifiedColour, transfer = kUnspecifiedColour, matrix = kUnspecifiedColour;
};

// What FFmpeg reports of a picture that was decoded only to learn the stream's format.
struct Glimpse {
  int64_t width = 0, height = 0;
  std::string pixel_format;
  int64_t chroma_location = -1;  // as in PictureFormat; -1 if unstated
  FfmpegTags tags;
  FfmpegTags stream_tags;               // the decoder's: the bitstream's tags, or the container's where it has none
  std::vector<int32_t> display_matrix;  // nine numbers, or none
  Ratio pixel_aspect;
};

// For messages: 1234567 becomes "1,234,567".
std::string with_commas(int64_t number);

// Refuses pictures beyond the limit.
void check_size(int64_t width, int64_t height, const Limits& limits);

// The format that an H.264 or HEVC parameter set describes, in a container that states these tags and this size.
PictureFormat format_of(const SequenceFormat& sequence, const Colour& container, int64_t width, int64_t height,
                        const Limits& limits);
PictureFormat format_of(const Glimpse& glimpse, const std::string& codec_name, const Colour& container,
                        const Limits& limits);

// The colour of a decoded picture. In codecs whose headers torchvid does not read, each picture may change it.
Colour colour_of(const FfmpegTags& picture, Codec codec, const PictureFormat& format);

// Refuses a format whose samples cannot be turned into RGB.
void check_colour(const PictureFormat& format);
[[noreturn]] void refuse_dolby_vision();
// For a photo in a format that torchvid does not read.
[[noreturn]] void refuse_still_image();

std::optional<Turn> turn_of(const Glimpse& glimpse);
// To the nearest quarter turn. A container that turns the picture outranks the bitstream, as in FFmpeg.
Orientation orientation_of(std::optional<Turn> container, std::optional<Turn> bitstream);

}  // namespace torchvid
