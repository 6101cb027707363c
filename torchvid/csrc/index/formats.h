// What a stream's pictures are: their size, their samples, their colour and which way up they go.
#pragma once

#include <string>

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

  int64_t numerator = 0, denominator = 0;
};

// Code points of ITU-T H.273, which FFmpeg shares.
struct Colour {
  static constexpr int64_t kUnspecified = 2;

  // These tags, with the container's where they say nothing.
  Colour over(const Colour& container) const;
  // These tags, but for those that `own` states too.
  Colour without(const Colour& own) const;

  int64_t full_range = -1;  // -1 if unstated
  int64_t primaries = kUnspecified, transfer = kUnspecified, matrix = kUnspecified;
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

// How a stored picture is shown: transposed first, then with its rows or its columns in reverse.
struct Orientation {
  // From the 2x2 part of a display matrix, to the nearest quarter turn.
  static Orientation from_matrix(int64_t a, int64_t b, int64_t c, int64_t d);

  bool transposed = false, reverses_rows = false, reverses_columns = false;
};

// Colour tags as FFmpeg holds them, with its own codes for the range.
struct FfmpegTags {
  Colour colour() const { return {range == 1 || range == 2 ? range - 1 : -1, primaries, transfer, matrix}; }

  int64_t range = 0, primaries = Colour::kUnspecified, transfer = Colour::kUnspecified, matrix = Colour::kUnspecified;
};

// What a decoder makes of one picture.
struct Glimpse {
  int64_t width = 0, height = 0;
  std::string pixel_format;
  FfmpegTags tags;
  FfmpegTags stream_tags;               // FFmpeg's mix of the container's with those that it met
  std::vector<int32_t> display_matrix;  // nine numbers, or none
  Ratio pixel_aspect;
};

std::string with_commas(int64_t number);

// Refuses pictures beyond the limit.
void check_size(int64_t width, int64_t height, const Limits& limits);

// The format that an H.264 or HEVC parameter set describes, in a container that states these tags and this size.
PictureFormat format_of(const SequenceFormat& sequence, const Colour& container, int64_t width, int64_t height,
                        const Limits& limits);
PictureFormat format_of(const Glimpse& glimpse, const std::string& codec_name, const Colour& container,
                        const Limits& limits);
Orientation orientation_of(const Glimpse& glimpse);

}  // namespace torchvid
