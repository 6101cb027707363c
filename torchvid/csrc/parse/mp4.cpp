#include "parse/mp4.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

namespace torchvid {
namespace {

// Offsets and times stay below this, so that their sums cannot overflow.
constexpr uint64_t kMaxValue = uint64_t{1} << 56;

// Thrown at anything that this parser does not handle, valid or not. FFmpeg's demuxer then reads the file.
struct OutOfTheOrdinary {};

void require(bool condition) {
  if (!condition) throw OutOfTheOrdinary();
}

template <typename Visit>
void for_each_box(Bytes parent, Visit visit) {
  constexpr uint64_t kHeaderSize = 8;
  ByteReader reader(parent);
  while (reader.rest().size() >= kHeaderSize) {
    const uint64_t size = reader.big_endian(4);
    const std::string_view name = as_text(reader.take(4));
    if (size == 0) return;  // QuickTime ends some lists with zeros
    const Bytes body = reader.take(size - kHeaderSize);
    require(reader.ok());
    visit(name, body);
  }
}

std::optional<Bytes> find(Bytes parent, std::string_view wanted) {
  std::optional<Bytes> found;
  for_each_box(parent, [&](std::string_view name, Bytes body) {
    if (name == wanted) require(!found), found = body;
  });
  return found;
}

Bytes get(Bytes parent, std::string_view wanted) {
  const auto found = find(parent, wanted);
  require(found.has_value());
  return *found;
}

// A box that starts with a version, which sets the width of its times, and flags.
struct FullBox : ByteReader {
  explicit FullBox(Bytes body) : ByteReader(body), time_width(big_endian(1) == 1 ? 8 : 4), flags(big_endian(3)) {}

  int64_t signed32() { return static_cast<int32_t>(big_endian(4)); }

  uint64_t entry_count(uint64_t entry_size) {
    const uint64_t count = big_endian(4);
    require(ok() && count * entry_size <= rest().size());
    return count;
  }

  const size_t time_width;
  const uint64_t flags;
};

struct Matrix {
  int64_t a, b, c, d;
};

Matrix read_matrix(FullBox& box) {
  const int64_t a = box.signed32(), b = box.signed32();
  box.take(4);
  return {a, b, box.signed32(), box.signed32()};
}

int64_t read_timescale(FullBox& box) {
  box.take(2 * box.time_width);
  const int64_t timescale = box.signed32();
  require(timescale > 0);
  return timescale;
}

int64_t read_movie_timescale(FullBox mvhd) {
  const int64_t timescale = read_timescale(mvhd);
  mvhd.take(mvhd.time_width + 16);
  const Matrix matrix = read_matrix(mvhd);
  require(matrix.a > 0 && matrix.a == matrix.d && matrix.b == 0 && matrix.c == 0);
  return timescale;
}

void read_track_header(FullBox tkhd, TrackHeader& header) {
  header.is_enabled = tkhd.flags & 1;
  tkhd.take(3 * tkhd.time_width + 24);
  const Matrix matrix = read_matrix(tkhd);
  header.matrix_a = matrix.a, header.matrix_b = matrix.b, header.matrix_c = matrix.c, header.matrix_d = matrix.d;
  tkhd.take(16);
  header.shown_width = tkhd.big_endian(4) >> 16, header.shown_height = tkhd.big_endian(4) >> 16;
  // A matrix that stretches the picture makes its pixels wider or narrower.
  const double across = std::hypot(matrix.a, matrix.c), down = std::hypot(matrix.b, matrix.d);
  require(std::abs(across - down) <= 0.01 * down);
}

void read_colour(ByteReader colr, TrackHeader& header) {
  const std::string_view kind = as_text(colr.take(4));
  if (kind != "nclx" && kind != "nclc") return;
  header.primaries = colr.big_endian(2), header.transfer = colr.big_endian(2), header.matrix = colr.big_endian(2);
  if (kind == "nclx") header.full_range = colr.big_endian(1) >> 7;
}

// The clean aperture is the part of the picture that is shown, given by its size and the offset of its centre. It must
// be of whole pixels and lie within the picture. The arithmetic is in half pixels.
void read_aperture(ByteReader clap, TrackHeader& header) {
  const auto read_halves = [&] {
    const int64_t numerator = static_cast<int32_t>(clap.big_endian(4)), denominator = clap.big_endian(4);
    require(denominator > 0 && 2 * numerator % denominator == 0);
    return 2 * numerator / denominator;
  };
  const int64_t width = read_halves(), height = read_halves(), across = read_halves(), down = read_halves();
  const auto set_margins = [](int64_t spare, int64_t offset, int64_t& before, int64_t& after) {
    before = (spare + 2 * offset) / 4, after = (spare - 2 * offset) / 4;
    require(before >= 0 && after >= 0 && 2 * (before + after) == spare);
  };
  require(width > 0 && height > 0);
  set_margins(2 * header.width - width, across, header.crop_left, header.crop_right);
  set_margins(2 * header.height - height, down, header.crop_top, header.crop_bottom);
}

// Whether Dolby Vision's record says that the pictures suit other players too.
bool has_compatible_base(ByteReader record) { return record.big_endian(5) >> 4 & 15; }

void read_description(FullBox stsd, Track& track) {
  constexpr struct {
    std::string_view entry, record;
    Codec codec;
  } kKnown[] = {{"avc1", "avcC", Codec::kH264}, {"avc3", "avcC", Codec::kH264}, {"hvc1", "hvcC", Codec::kHevc},
                {"hev1", "hvcC", Codec::kHevc}, {"vp09", "vpcC", Codec::kVp9},  {"av01", "av1C", Codec::kAv1}};
  require(stsd.big_endian(4) == 1);
  for (const auto& known : kKnown) {
    const auto body = find(stsd.rest(), known.entry);
    if (!body) continue;
    ByteReader entry(*body);
    TrackHeader& header = track.header;
    entry.take(24);
    header.width = entry.big_endian(2), header.height = entry.big_endian(2);
    entry.take(50);
    header.codec = known.codec;
    track.configuration = get(entry.rest(), known.record);
    for_each_box(entry.rest(), [&](std::string_view name, Bytes extension) {
      ByteReader fields(extension);
      if (name == "colr") read_colour(fields, header);
      if (name == "clap") read_aperture(fields, header);
      if (name == "dvcC" || name == "dvvC" || name == "dvwC") require(has_compatible_base(fields));
      if (name == "pasp") header.pixel_width = fields.big_endian(4), header.pixel_height = fields.big_endian(4);
    });
  }
  require(track.header.codec != Codec::kOther);
}

// A table may state one size for all its samples. They must then fit in `room` bytes, since otherwise a few bytes of
// header could make this allocate any amount of memory.
void read_sizes(FullBox stsz, int64_t max_samples, Track& track, uint64_t room = 0) {
  const uint64_t common_size = stsz.big_endian(4);
  const int64_t count = stsz.entry_count(common_size ? 0 : 4);
  if (count > max_samples) throw TooManySamples();
  require(count > 0 && (count == 1 || count * common_size <= room));
  track.samples.resize(track.header.sample_count = count);
  for (Sample& sample : track.samples) {
    sample.size = common_size ? common_size : stsz.big_endian(4);
    require(sample.size > 0);
    track.header.total_bytes += sample.size;
  }
}

void read_offsets(Bytes stbl, std::span<Sample> samples) {
  const auto narrow = find(stbl, "stco");
  const size_t width = narrow ? 4 : 8;
  FullBox offsets(narrow ? *narrow : get(stbl, "co64")), stsc(get(stbl, "stsc"));
  const uint64_t chunks = offsets.entry_count(width);
  uint64_t rules_left = stsc.entry_count(12), samples_per_chunk = 0, next_rule_chunk = stsc.big_endian(4);
  require(rules_left > 0 && next_rule_chunk == 1);
  auto sample = samples.begin();
  for (uint64_t chunk = 1; chunk <= chunks; ++chunk) {
    if (chunk == next_rule_chunk) {
      samples_per_chunk = stsc.big_endian(4);
      stsc.take(4);
      next_rule_chunk = --rules_left > 0 ? stsc.big_endian(4) : UINT64_MAX;
      require(next_rule_chunk > chunk);
    }
    uint64_t offset = offsets.big_endian(width);
    for (uint64_t i = 0; i < samples_per_chunk && sample != samples.end(); ++i, ++sample) {
      require(offset < kMaxValue);
      sample->offset = offset;
      offset += sample->size;
    }
  }
  require(sample == samples.end());
}

// Expands a table of (count, value) pairs, which must cover every sample.
template <typename Apply>
void expand(FullBox table, std::span<Sample> samples, Apply apply) {
  auto sample = samples.begin();
  for (uint64_t entries = table.entry_count(8); entries > 0; --entries) {
    const uint64_t count = table.big_endian(4);
    const int64_t value = table.signed32();
    for (uint64_t i = 0; i < count && sample != samples.end(); ++i) apply(*sample++, value);
  }
  require(sample == samples.end());
}

void read_times(Bytes stbl, Track& track) {
  expand(FullBox(get(stbl, "stts")), track.samples, [&](Sample& sample, int64_t duration) {
    require(duration >= 0);
    sample.pts = track.header.duration;
    track.header.duration += sample.duration = duration;
  });
  if (const auto ctts = find(stbl, "ctts")) {
    expand(FullBox(*ctts), track.samples, [](Sample& sample, int64_t offset) { sample.pts += offset; });
  }
}

void read_sync_samples(Bytes stbl, std::span<Sample> samples) {
  const auto listed = find(stbl, "stss");
  if (!listed) {
    for (Sample& sample : samples) sample.is_sync = 1;
    return;
  }
  FullBox stss(*listed);
  for (uint64_t entries = stss.entry_count(4); entries > 0; --entries) {
    const uint64_t index = stss.big_endian(4) - 1;
    if (index < samples.size()) samples[index].is_sync = 1;
  }
}

// After `pause`, the track plays for `duration` from its own time `start`.
struct Edit {
  int64_t pause, start, duration;
};

// Accepts only a list of one edit at normal speed, which may follow empty edits. Those make up the pause.
Edit read_edit(FullBox elst, int64_t movie_timescale, const Track& track) {
  int64_t pause = 0, start = -1, duration = 0;
  for (uint64_t edits = elst.entry_count(2 * elst.time_width + 4); edits > 0; --edits) {
    require(start == -1);
    pause += duration;
    const __int128 scaled = __int128{elst.big_endian(elst.time_width)} * track.header.timescale;
    const __int128 rounded = (scaled + movie_timescale / 2) / movie_timescale;
    start = elst.time_width == 8 ? static_cast<int64_t>(elst.big_endian(8)) : elst.signed32();
    require(rounded + pause < kMaxValue && start < int64_t{kMaxValue} && elst.big_endian(4) == 1 << 16);
    duration = rounded;
  }
  require(start >= 0 && duration > 0);
  return {pause, start, duration};
}

// Hides the samples outside the edit. As in FFmpeg, the first frame that is shown starts when the pause ends.
void apply_edit(FullBox elst, int64_t movie_timescale, Track& track) {
  const auto [pause, start, duration] = read_edit(elst, movie_timescale, track);
  int64_t first_pts = INT64_MAX;
  for (Sample& sample : track.samples) {
    sample.is_shown = sample.pts >= start && sample.pts < start + duration;
    if (sample.is_shown) first_pts = std::min(first_pts, sample.pts);
  }
  require(first_pts != INT64_MAX);
  for (Sample& sample : track.samples) sample.pts += pause - first_pts;
}

// Visits each track with its handler, which says what it holds, and its index among FFmpeg's streams.
template <typename Visit>
void for_each_track(Bytes moov, Visit visit) {
  require(!find(moov, "mvex"));  // the samples are in fragments
  int64_t stream_index = 0;
  bool follows_cover_art = false;  // which FFmpeg counts as a stream
  for_each_box(moov, [&](std::string_view name, Bytes body) {
    if (name == "udta" || name == "meta") follows_cover_art |= as_text(body).find("covr") != std::string_view::npos;
    if (name != "trak") return;
    require(!follows_cover_art);
    FullBox hdlr(get(get(body, "mdia"), "hdlr"));
    hdlr.take(4);
    visit(body, as_text(hdlr.take(4)), stream_index++);
  });
}

Track read_track(Bytes trak, int64_t movie_timescale, int64_t max_samples) {
  Track track;
  const Bytes mdia = get(trak, "mdia"), stbl = get(get(mdia, "minf"), "stbl");
  FullBox mdhd(get(mdia, "mdhd"));
  track.header.timescale = read_timescale(mdhd);
  read_track_header(FullBox(get(trak, "tkhd")), track.header);
  read_sizes(FullBox(get(stbl, "stsz")), max_samples, track);  // first, so that the limit holds for every codec
  read_description(FullBox(get(stbl, "stsd")), track);
  read_offsets(stbl, track.samples);
  read_times(stbl, track);
  read_sync_samples(stbl, track.samples);
  if (const auto edts = find(trak, "edts")) apply_edit(FullBox(get(*edts, "elst")), movie_timescale, track);
  return track;
}

// The body of the next descriptor (ISO/IEC 14496-1), which must have this tag.
ByteReader read_descriptor(ByteReader& parent, uint64_t tag) {
  require(parent.big_endian(1) == tag);
  uint64_t size = 0, byte = 0x80;
  for (int count = 0; count < 4 && byte & 0x80; ++count) byte = parent.big_endian(1), size = size << 7 | (byte & 0x7f);
  const Bytes body = parent.take(size);
  require(parent.ok());
  return ByteReader(body);
}

void read_elementary_stream(FullBox esds, SoundTrack& track) {
  constexpr uint64_t kStream = 3, kDecoder = 4, kSpecific = 5, kMpeg4Audio = 0x40, kMpeg2Audio = 0x69,
                     kMpeg1Audio = 0x6b;
  constexpr uint64_t kOptionalFields = 0xe0;
  ByteReader stream = read_descriptor(esds, kStream);
  require(!(stream.big_endian(3) & kOptionalFields));
  ByteReader decoder = read_descriptor(stream, kDecoder);
  const uint64_t kind = decoder.big_endian(1);
  decoder.take(12);
  track.codec_name = kind == kMpeg4Audio ? "aac" : "mp3";
  if (kind == kMpeg2Audio || kind == kMpeg1Audio) return;
  track.configuration = read_descriptor(decoder, kSpecific).rest();
  constexpr uint32_t kLowComplexity = 2, kHighEfficiency = 5, kParametricStereo = 29;
  const uint32_t object_type = BitReader(track.configuration, BitReader::kPlain).bits(5);
  require(kind == kMpeg4Audio);
  require(object_type == kLowComplexity || object_type == kHighEfficiency || object_type == kParametricStereo);
}

void read_sound_description(FullBox stsd, SoundTrack& track) {
  require(stsd.big_endian(4) == 1);
  for_each_box(stsd.rest(), [&](std::string_view name, Bytes body) {
    ByteReader entry(body);
    entry.take(8);
    const uint64_t version = entry.big_endian(2);  // QuickTime's 1 has four more numbers
    entry.take(18 + 16 * version);  // includes the channels and the rate, which the decoder finds for itself
    require(version <= 1 && entry.ok() && track.codec_name.empty());
    if (name == "mp4a") {
      return read_elementary_stream(FullBox(get(find(entry.rest(), "wave").value_or(entry.rest()), "esds")), track);
    }
    require(name == "ac-3" || name == "ec-3");
    track.codec_name = name == "ac-3" ? "ac3" : "eac3";
  });
  require(!track.codec_name.empty());
}

SoundTrack read_sound_track(Bytes trak, int64_t movie_timescale, int64_t max_samples, int64_t file_size) {
  SoundTrack track;
  const Bytes mdia = get(trak, "mdia"), stbl = get(get(mdia, "minf"), "stbl");
  FullBox mdhd(get(mdia, "mdhd"));
  track.header.timescale = read_timescale(mdhd);
  read_sound_description(FullBox(get(stbl, "stsd")), track);
  read_sizes(FullBox(get(stbl, "stsz")), max_samples, track, file_size);
  read_offsets(stbl, track.samples);
  require(!find(stbl, "ctts"));
  read_times(stbl, track);
  Edit edit{0, 0, track.header.duration};
  if (const auto edts = find(trak, "edts")) edit = read_edit(FullBox(get(*edts, "elst")), movie_timescale, track);
  for (Sample& sample : track.samples) sample.pts += edit.pause - edit.start;
  track.begin = edit.pause, track.end = edit.pause + std::min(edit.duration, track.header.duration - edit.start);
  require(track.begin < track.end);
  return track;
}

}  // namespace

std::vector<Track> parse_moov(Bytes moov, int64_t max_samples) try {
  const int64_t movie_timescale = read_movie_timescale(FullBox(get(moov, "mvhd")));
  std::vector<Track> tracks;
  bool has_audio = false;
  for_each_track(moov, [&](Bytes trak, std::string_view handler, int64_t stream_index) {
    has_audio |= handler == "soun";
    if (handler != "vide") return;
    tracks.push_back(read_track(trak, movie_timescale, max_samples));
    tracks.back().header.stream_index = stream_index;
    max_samples -= std::ssize(tracks.back().samples);
  });
  for (Track& track : tracks) track.header.has_audio = has_audio;
  return tracks;
} catch (const OutOfTheOrdinary&) {
  return {};
}

std::optional<SoundTrack> parse_sound_track(Bytes moov, std::optional<int64_t> stream_index, int64_t max_samples,
                                            int64_t file_size) try {
  for_each_box(moov, [](std::string_view name, Bytes body) {  // iTunes states its encoder's delay in a tag
    require(name == "trak" || as_text(body).find("iTunSMPB") == std::string_view::npos);
  });
  const int64_t movie_timescale = read_movie_timescale(FullBox(get(moov, "mvhd")));
  std::optional<SoundTrack> track;
  for_each_track(moov, [&](Bytes trak, std::string_view handler, int64_t index) {
    if (handler != "soun" || !(stream_index ? index == stream_index : FullBox(get(trak, "tkhd")).flags & 1)) return;
    require(!track);
    track = read_sound_track(trak, movie_timescale, max_samples, file_size);
    track->header.stream_index = index;
  });
  return track;
} catch (const OutOfTheOrdinary&) {
  return std::nullopt;
} catch (const TooManySamples&) {
  return std::nullopt;
}

}  // namespace torchvid
