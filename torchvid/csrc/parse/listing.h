// Lists the video packets of an ordinary Matroska, WebM or AVI file that is wholly in memory.
#pragma once

#include <optional>

#include "codec.h"
#include "packets.h"
#include "parse/readers.h"

namespace torchvid {

// Mirrored by torchvid.index.listing.ListedTrack. Zero stands for what the file does not say.
struct ListedTrack {
  int64_t stream_index = 0;
  Codec codec = Codec::kOther;
  int64_t codec_tag = 0, bits_per_coded_sample = 0;
  int64_t tick_numerator = 0, tick_denominator = 0;      // seconds
  int64_t period_numerator = 0, period_denominator = 0;  // seconds
  int64_t frame_count = 0, bit_rate = 0;
  int64_t width = 0, height = 0;
  int64_t pixel_width = 0, pixel_height = 0;
  int64_t range = 0, primaries = 2, transfer = 2, matrix = 2;  // FFmpeg's codes
};

struct Listing {
  ListedTrack track;
  Bytes configuration;      // points into the file
  std::vector<Span> spans;  // none is empty, and there is at least one
  std::vector<int64_t> ticks, durations;
};

// Each says what FFmpeg's demuxer would, or nothing if the file is at all out of the ordinary.
std::optional<Listing> list_matroska(Bytes file, bool rounds_durations);  // to the nearest tick, or else down
std::optional<Listing> list_avi(Bytes file);

struct Unusual {};  // thrown and caught within those two

inline void expect(bool is_ordinary) {
  if (!is_ordinary) throw Unusual();
}

}  // namespace torchvid
