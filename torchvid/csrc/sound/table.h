// The sound table, which is the only authority on what sample n is.
//
// Samples are counted as a decode of the whole track gives them, from the first that is meant to be heard. Containers
// round their timestamps, so those are used only to find when that first sample plays, and where sound is missing.
#pragma once

#include "index/table.h"
#include "sound/format.h"

namespace torchvid {

// What the container says of a packet. Mirrored by torchvid.engine.sound_scan.
struct SoundMarks {
  int64_t ticks;
  int64_t skip = 0;        // samples that are not heard, from its first on and perhaps into later packets
  int64_t padding = 0;     // samples at its end that are not heard
  int64_t is_cut = 0;      // hidden by an edit list
  int64_t is_corrupt = 0;  // data is missing in it
  int64_t head = 0;        // its first four bytes, big-endian
};

// A track, as its container lists it.
struct SoundListing {
  SoundFormat format;
  Claims claims;
  std::vector<SoundMarks> marks;
  std::vector<Span> spans;
  std::optional<HeldBytes> kept;  // what `spans` lie in, where the file does not store its packets whole
  // The ticks between which the track plays. Set only when an MP4's own tables were read, with no demuxer to mark
  // what is skipped.
  std::optional<Range> heard;
};

// A packet decodes to `length` samples. The first `skipped` are dropped, and the next `heard` belong to the track.
struct SoundPacket {
  int64_t stop() const { return start + heard; }

  int64_t start = 0;  // the number in the track of its first heard sample; never below the previous packet's stop()
  int32_t length = 0, skipped = 0, heard = 0;
  bool is_damaged = false;
};

struct SoundTable {
  // Each packet of the range, in turn.
  Pieces read(const Access& access, Range range) const;
  // The samples of the whole track at another rate.
  int64_t length_at(int64_t other_rate) const { return first_from(packets.back().stop(), other_rate); }
  // The first sample at another rate that plays no earlier than this one of the track.
  int64_t first_from(int64_t sample, int64_t other_rate) const { return (sample * other_rate + rate - 1) / rate; }

  SoundFormat format;
  Claims claims;
  Limits limits;
  int64_t rate = 0, channels = 0;  // as the first packet decodes
  std::string sample_format;
  double origin = 0;                 // when sample 0 plays, in seconds on the file's clock
  std::vector<SoundPacket> packets;  // never empty
  Store store;
  std::optional<File> kept;  // see SoundListing
};

SoundTable table_of(const SoundListing& listing, const Access& access, const Limits& limits);

// Mirrored by torchvid.engine.sounds.
struct SoundRules {
  std::optional<int64_t> stream_index;  // by default, that of the track that FFmpeg would play
  Limits limits;
};

struct Sound {
  std::shared_ptr<const File> file;  // null if it is known to have no track
  SoundRules rules;
  std::shared_ptr<const SoundTable> table = {};  // null until it has been found
};

// Null if the file has no track, or one with no packets. Tables are cached for as long as their files stay the same.
std::shared_ptr<const SoundTable> find_sound_table(const Access& access, const SoundRules& rules);

Sound open_sound(Source source, const SoundRules& rules, const Abandoned& abandoned);

}  // namespace torchvid
