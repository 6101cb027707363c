// Reads the tracks of an ordinary MP4 or MOV from its moov box (ISO/IEC 14496-12).
#pragma once

#include <algorithm>
#include <cctype>
#include <optional>

#include "codec.h"
#include "parse/readers.h"

namespace torchvid {

// Whether these four bytes could name a box at the top of a file.
inline bool is_box_name(std::string_view name) {
  return std::ranges::all_of(name, [](char c) { return c > 0 && std::isalnum(c); });
}

struct TrackHeader {
  int64_t stream_index = 0;
  Codec codec = Codec::kOther;
  int64_t is_enabled = 0;
  int64_t timescale = 0;
  int64_t duration = 0;  // of all samples, hidden ones included
  int64_t sample_count = 0;
  int64_t total_bytes = 0;
  int64_t width = 0, height = 0;
  int64_t matrix_a = 0, matrix_b = 0, matrix_c = 0, matrix_d = 0;
  int64_t shown_width = 0, shown_height = 0;  // before rotation
  int64_t pixel_width = 0, pixel_height = 0;
  int64_t crop_top = 0, crop_bottom = 0, crop_left = 0, crop_right = 0;
  int64_t full_range = -1;
  int64_t primaries = kUnspecifiedColour, transfer = kUnspecifiedColour, matrix = kUnspecifiedColour;
  int64_t has_audio = 0;  // whether the file also has a sound track
};

// Times are in the track's timescale.
struct Sample {
  int64_t offset = 0, size = 0;
  int64_t pts = 0, duration = 0;
  int64_t is_sync = 0;
  int64_t is_shown = 1;
};

struct Track {
  TrackHeader header;
  Bytes configuration;          // points into the moov box
  std::vector<Sample> samples;  // in decoding order
};

struct TooManySamples {};

// Returns no track if any video track is out of the ordinary, which leaves the file to FFmpeg.
// Throws TooManySamples for a track of more than `max_samples`.
std::vector<Track> parse_moov(Bytes moov, int64_t max_samples);

// As everywhere in MP4, a "sample" here is a whole packet. Its time is on the file's clock, with the edit list applied.
// `configuration` is FFmpeg's extradata.
struct SoundTrack : Track {
  std::string_view codec_name;  // FFmpeg's
  int64_t begin = 0, end = 0;   // the times between which it is heard
};

// The sound track with this index, or else the only one that is enabled. Returns none, which leaves the file to FFmpeg,
// unless it is an ordinary track of AAC, MP3, AC-3 or E-AC-3 with at most `max_samples`.
std::optional<SoundTrack> parse_sound_track(Bytes moov, std::optional<int64_t> stream_index, int64_t max_samples,
                                            int64_t file_size);

}  // namespace torchvid
