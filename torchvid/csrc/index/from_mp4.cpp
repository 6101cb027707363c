// The frame table of an ordinary MP4, from its sample tables alone.
#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "index/heads.h"
#include "index/moov.h"
#include "index/opening.h"
#include "index/ordering.h"
#include "index/trials.h"
#include "parse/inspector.h"
#include "parse/mp4.h"

namespace torchvid {
namespace {

// Holds the parameter sets and messages before a first picture, with the one in which an encoder names its settings.
constexpr int64_t kFirstPacketHead = 4 << 10;

// The parts of the file that opening it has read. Each is read with what follows, which is often wanted next.
class Windows {
 public:
  explicit Windows(const Access& access) : access(access) {}

  // As much of this as the file holds. It stays valid for as long as this object does.
  Bytes at(int64_t offset, int64_t size) {
    constexpr int64_t kSmallestRead = 16 << 10;  // holds the whole index of most short clips
    const int64_t start = std::min(offset, access.file.size), room = access.file.size - start;
    size = std::min(size, room);
    for (const auto& [from, window] : windows_) {
      const Bytes bytes = window.each[0];
      if (start >= from && start + size <= from + std::ssize(bytes)) return bytes.subspan(start - from, size);
    }
    const int64_t ample = std::min(std::max(size + 2 * kFirstPacketHead, kSmallestRead), room);
    return windows_.emplace_back(start, access.read(start, ample)).second.each[0].first(size);
  }

  const Access& access;

 private:
  std::vector<std::pair<int64_t, Pieces>> windows_;
};

// The body of the moov box, or nothing.
Bytes read_moov(Windows& file) {
  constexpr std::string_view kFirstBoxes[] = {"ftyp", "moov", "mdat", "free", "skip", "wide"};
  constexpr int64_t kMaxBoxes = 64, kMaxMoovSize = 512 << 20, kLongestHeader = 16;
  const int64_t file_size = file.access.file.size;
  if (file_size < 8 || !std::ranges::count(kFirstBoxes, as_text(file.at(0, 8).last(4)))) return {};
  bool has_items = false;  // which is how AVIF and HEIC hold photos
  for (int64_t offset = 0, boxes = 0; boxes < kMaxBoxes; ++boxes) {
    if (offset == file_size && has_items) {
      throw Failure{Failure::kNotAVideo,
                    "it is a still image, and of those torchvid reads JPEG, PNG, WebP, BMP and TIFF"};
    }
    if (offset + kLongestHeader > file_size) {
      throw Failure{Failure::kTruncated, "the file ends before its index (the moov box); download it again"};
    }
    ByteReader header(file.at(offset, kLongestHeader));
    const uint64_t stated = header.big_endian(4);
    const std::string_view name = as_text(header.take(4));
    const int64_t body = offset + (stated == 1 ? kLongestHeader : 8);
    const uint64_t size = stated == 1 ? header.big_endian(8) : stated ? stated : file_size - offset;
    offset += std::min<uint64_t>(size, file_size + 1);
    if (offset < body || !is_box_name(name)) return {};
    has_items |= name == "meta";
    if (name == "moov") return offset > file_size || size > kMaxMoovSize ? Bytes() : file.at(body, offset - body);
  }
  return {};
}

int64_t bit_rate(const TrackHeader& header) {
  const __int128 rate = __int128{8} * header.total_bytes * header.timescale / std::max<int64_t>(header.duration, 1);
  return std::min<__int128>(rate, INT64_MAX);
}

// Ranks the video tracks of a file. The greatest is taken as the main one, much as FFmpeg would choose.
auto candidacy(const Track& track) {
  const TrackHeader& header = track.header;
  return std::tuple(header.is_enabled, header.sample_count > 1, bit_rate(header), header.width * header.height);
}

// Orders the samples by their timestamps. Fails if two samples share a time, or the first frame may not be decodable.
bool order_samples(const Track& track, Table& table) {
  const std::vector<Sample>& samples = track.samples;
  const auto time_of = [&](int64_t packet) { return samples[packet].pts; };
  const Numbers shown = sorted_positions(samples.size(), time_of);
  if (!samples[0].is_sync || std::ranges::adjacent_find(shown, {}, time_of) != shown.end()) return false;
  const auto in_seconds = [&](int64_t ticks) { return static_cast<double>(ticks) / track.header.timescale; };
  table.ranks.resize(samples.size());
  table.packet_of_frame.reserve(samples.size()), table.pts.reserve(samples.size());
  for (int64_t rank = 0; const int64_t packet : shown) {
    const Sample& sample = samples[packet];
    table.ranks[packet] = rank++;
    if (!sample.is_shown) continue;
    if (sample.pts < samples[0].pts) return false;
    if (sample.is_sync) table.keyframes.push_back(table.pts.size());
    table.packet_of_frame.push_back(packet);
    table.pts.push_back(in_seconds(sample.pts));
    table.end = in_seconds(sample.pts + sample.duration);
  }
  return true;
}

void locate_samples(const Track& track, int64_t file_size, Table& table) {
  table.intact_packets = track.samples.size();
  table.store.spans.reserve(track.samples.size());
  for (int64_t packet = 0; const Sample& sample : track.samples) {
    table.store.spans.push_back({sample.offset, sample.size});
    if (sample.is_sync) table.entries.push_back(packet);
    if (sample.offset + sample.size > file_size) table.intact_packets = std::min(table.intact_packets, packet);
    ++packet;
  }
  if (table.intact_packets == table.packet_count()) return;
  const Numbers& packets = table.packet_of_frame;
  const auto lost = std::ranges::find_if(packets, [&](int64_t packet) { return packet >= table.intact_packets; });
  const Range frames{lost - packets.begin(), std::ssize(packets)};
  const std::string held = std::to_string(frames.first) + " of its " + std::to_string(frames.stop) + " frames";
  table.faults = {{frames, {Failure::kTruncated, "the file is cut short, and holds only the first " + held}}};
}

// Whether decoding starts at the first sample and gives one picture there. If not, the index counts too many frames.
// A keyframe that is damaged keeps its index.
bool starts_well(int64_t flags, bool has_picture) {
  return !(flags & (kHidden | kIrregular | kNewFormat | kIpt)) && (flags & kAnyEntry || !has_picture);
}

std::optional<Setup> setup_from_sequence(const Track& track, Configuration& configuration, const Colour& colour,
                                         Windows& file, Table& table) {
  constexpr int64_t kShortestSlice = 4;  // with its NAL header
  const auto& sequence = configuration.format;
  if (!sequence) return std::nullopt;
  PictureFormat format = format_of(*sequence, colour, track.header.width, track.header.height, table.limits);
  if (sequence->may_code_fields) return std::nullopt;  // a sample may then be half a frame
  const auto is_too_short = [&](const Sample& sample) {
    return std::cmp_less(sample.size, kShortestSlice + configuration.length_size);
  };
  if (std::ranges::any_of(track.samples, is_too_short)) return std::nullopt;
  const Sample& first = track.samples[0];
  const Bytes start = file.at(first.offset, std::min(first.size, kFirstPacketHead));
  const auto read_whole = [&] { return Pieces{{file.at(first.offset, first.size)}}; };
  const auto [inspector, flags] = inspect_head(table.stream, configuration.headers, start, read_whole);
  if (!starts_well(flags, flags & kHasSlice)) return std::nullopt;
  configuration.messages.add(inspector->messages);
  const auto transfer = configuration.messages.transfer;
  format.colour.transfer = transfer.value_or(format.colour.transfer);
  table.pixel_aspect = table.pixel_aspect.otherwise({sequence->pixel_width, sequence->pixel_height});
  table.may_hide_reordering = sequence->may_reorder && std::ranges::is_sorted(table.ranks);
  return Setup{0, inspector->headers(), format, {}, transfer.value_or(kUnannounced)};
}

std::optional<Setup> setup_by_decoding(const Track& track, const Configuration& configuration, Colour colour,
                                       Windows& file, const Table& table) {
  const Bytes record = track.configuration;
  const Stream& stream = table.stream;
  if (stream.codec == Codec::kVp9 && record.size() >= 10 && record[0] == 1) {
    colour = colour.over({.primaries = record[7], .transfer = record[8], .matrix = record[9]});  // version 1 of vpcC
  }
  check_size(track.header.width, track.header.height, table.limits);
  const Bytes first = file.at(track.samples[0].offset, track.samples[0].size);
  Buffer payload;
  const int64_t flags = make_inspector(stream.codec, 0, configuration.headers)->inspect(first, payload).flags;
  const auto seen = glimpse(stream, configuration.headers, first, table.limits);
  if (!seen || !starts_well(flags, true)) return std::nullopt;
  return Setup{
      0, configuration.headers, format_of(*seen, stream.codec_name, colour, table.limits), {}, flags >> kDigestShift};
}

// A track that is shown at another size than it is stored at has pixels of that shape, unless it says otherwise.
Ratio stated_aspect(const TrackHeader& header) {
  const int64_t width = header.width - header.crop_left - header.crop_right;
  const int64_t height = header.height - header.crop_top - header.crop_bottom;
  const Ratio shown{header.shown_width, header.shown_height};
  const auto is_shown_at = [&](int64_t across, int64_t down) {
    return shown.numerator == across && shown.denominator == down;
  };
  const bool is_stretched = !is_shown_at(width, height) && !is_shown_at(header.width, header.height);
  const Ratio stretch{shown.numerator * height, shown.denominator * width};
  return Ratio{header.pixel_width, header.pixel_height}.otherwise(is_stretched ? stretch : Ratio());
}

std::unique_ptr<Table> table_of(const Track& track, Windows& file, const Limits& limits) {
  const TrackHeader& header = track.header;
  auto table = std::make_unique<Table>();
  if (!order_samples(track, *table)) return nullptr;
  locate_samples(track, file.access.file.size, *table);
  Configuration configuration = read_configuration(header.codec, track.configuration);
  table->stream = Stream::of(header.codec, configuration.length_size);
  if (header.codec != Codec::kVp9) append(table->stream.extradata, track.configuration);
  table->limits = limits, table->is_claimed = true;
  table->pixel_aspect = stated_aspect(header);
  const Colour colour{header.full_range, header.primaries, header.transfer, header.matrix};
  auto setup = has_parameter_sets(header.codec) ? setup_from_sequence(track, configuration, colour, file, *table)
                                                : setup_by_decoding(track, configuration, colour, file, *table);
  if (!setup) return nullptr;
  check_colour(setup->format);
  const Turn turn{header.matrix_a, header.matrix_b, header.matrix_c, header.matrix_d};
  table->orientation = orientation_of(turn, configuration.messages.turn);
  table->crop = Crop{header.crop_top, header.crop_bottom, header.crop_left, header.crop_right}.within(setup->format);
  table->setups.push_back(std::move(*setup));
  table->claims = {.stream_index = header.stream_index,
                   .time_base = {1, header.timescale},
                   .begin = table->pts[0],
                   .duration = table->end - table->pts[0],
                   .num_frames = header.sample_count,
                   .bit_rate = bit_rate(header),
                   .has_audio = header.has_audio != 0};
  if (header.duration)
    table->claims.fps = static_cast<double>(header.sample_count * header.timescale) / header.duration;
  return table;
}

}  // namespace

void visit_moov(const Access& access, const std::function<void(Bytes)>& visit) {
  Windows file(access);
  if (const Bytes moov = read_moov(file); !moov.empty()) visit(moov);
}

std::unique_ptr<Table> table_from_mp4(const Access& access, const OpeningRules& rules) {
  Windows file(access);
  const Bytes moov = read_moov(file);
  std::vector<Track> tracks;
  try {
    if (!moov.empty()) tracks = parse_moov(moov, rules.limits.frames);
  } catch (const std::length_error&) {
    check_frame_count(INT64_MAX, rules.limits);
  }
  std::erase_if(tracks, [&](const Track& track) {
    return rules.stream_index && track.header.stream_index != rules.stream_index;
  });
  return tracks.empty() ? nullptr : table_of(*std::ranges::max_element(tracks, {}, candidacy), file, rules.limits);
}

}  // namespace torchvid
