// The frame table of an ordinary MP4, from its sample tables alone.
#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string_view>

#include "index/opening.h"
#include "index/ordering.h"
#include "index/trials.h"
#include "parse/inspector.h"
#include "parse/mp4.h"

namespace torchvid {
namespace {

// The body of the moov box, or no piece.
Pieces read_moov(const Access& access) {
  constexpr std::string_view kFirstBoxes[] = {"ftyp", "moov", "mdat", "free", "skip", "wide"};
  constexpr int64_t kHeadSize = 16 << 10;  // holds the whole index of most short clips
  constexpr int64_t kMaxBoxes = 64, kMaxMoovSize = 512 << 20, kLongestHeader = 16;
  const int64_t file_size = access.file.size;
  int64_t start = 0;
  Pieces window = access.read(0, std::min(kHeadSize, file_size));
  const auto name_at = [&](int64_t offset) {
    return std::string_view(reinterpret_cast<const char*>(window.each[0].data()) + offset - start + 4, 4);
  };
  if (file_size < 8 || !std::ranges::count(kFirstBoxes, name_at(0))) return {};
  for (int64_t offset = 0, boxes = 0; boxes < kMaxBoxes; ++boxes) {
    if (offset + kLongestHeader > file_size) {
      throw Failure{Failure::kTruncated, "the file ends before its index (the moov box); download it again"};
    }
    if (offset + kLongestHeader > start + std::ssize(window.each[0])) {
      window = access.read(start = offset, std::min(kHeadSize, file_size - offset));
    }
    ByteReader header(window.each[0].subspan(offset - start));
    const uint64_t stated = header.big_endian(4);
    const std::string_view name = name_at(offset);
    header.take(4);
    const int64_t body = offset + (stated == 1 ? kLongestHeader : 8);
    const uint64_t size = stated == 1 ? header.big_endian(8) : stated ? stated : file_size - offset;
    offset += std::min<uint64_t>(size, file_size + 1);
    const auto is_letter_or_digit = [](char c) { return c > 0 && std::isalnum(c); };
    if (offset < body || !std::ranges::all_of(name, is_letter_or_digit)) return {};
    if (name != "moov") continue;
    if (offset > file_size || size > kMaxMoovSize) return {};
    if (offset > start + std::ssize(window.each[0])) return access.read(body, offset - body);
    return {{window.each[0].subspan(body - start, offset - body)}, window.owner};
  }
  return {};
}

int64_t bit_rate(const TrackHeader& header) {
  const __int128 rate = __int128{8} * header.total_bytes * header.timescale / std::max<int64_t>(header.duration, 1);
  return std::min<__int128>(rate, INT64_MAX);
}

// A track's claim to be the film. The greatest wins, much as in FFmpeg's own choice.
auto candidacy(const Track& track) {
  const TrackHeader& header = track.header;
  return std::tuple(header.is_enabled, header.sample_count > 1, bit_rate(header), header.width * header.height);
}

// Takes the timestamps at their word. Fails if two samples share a time, or the first frame may not be decodable.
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

// As much of it as the file holds.
Pieces read_first_packet(const Track& track, const Access& access) {
  const int64_t offset = std::min(track.samples[0].offset, access.file.size);
  return access.read(offset, std::min(track.samples[0].size, access.file.size - offset));
}

std::optional<Setup> setup_from_sequence(const Track& track, const Configuration& configuration, const Colour& colour,
                                         const Access& access, Table& table) {
  constexpr int64_t kH264Profile444 = 244;
  const auto& sequence = configuration.format;
  if (!sequence) return std::nullopt;
  Setup setup{0, configuration.headers,
              format_of(*sequence, colour, track.header.width, track.header.height, table.limits)};
  if (sequence->may_code_fields) return std::nullopt;  // a sample may then be half a frame
  if (sequence->profile == kH264Profile444) {  // FFmpeg needs the encoder's version, which is in the first packet
    const auto inspector = make_inspector(table.stream.codec, table.stream.length_size, setup.headers);
    Buffer payload;
    inspector->inspect(read_first_packet(track, access).each[0], payload);
    setup.headers = inspector->headers();
  }
  table.pixel_aspect = table.pixel_aspect.otherwise({sequence->pixel_width, sequence->pixel_height});
  table.may_hide_reordering = sequence->may_reorder && std::ranges::is_sorted(table.ranks);
  return setup;
}

std::optional<Setup> setup_by_decoding(const Track& track, const Configuration& configuration, Colour colour,
                                       const Access& access, const Table& table) {
  constexpr int64_t kTopLeftChroma = 2;
  const Bytes record = track.configuration;
  const Stream& stream = table.stream;
  if (stream.codec == Codec::kVp9 && record.size() >= 10 && record[0] == 1) {
    colour = colour.over({.primaries = record[7], .transfer = record[8], .matrix = record[9]});  // version 1 of vpcC
  }
  check_size(track.header.width, track.header.height, table.limits);
  const Pieces first = read_first_packet(track, access);
  const auto seen = glimpse(stream, configuration.headers, first.each[0], table.limits);
  if (!seen) return std::nullopt;
  Setup setup{0, configuration.headers, format_of(*seen, stream.codec_name, colour, table.limits)};
  if (stream.codec == Codec::kAv1 && record.size() > 2 && (record[2] & 3) == kTopLeftChroma) {
    setup.format.chroma_location = kTopLeftChroma;
  }
  Buffer payload;
  setup.digest = make_inspector(stream.codec, 0, {})->inspect(first.each[0], payload).flags >> kDigestShift;
  return setup;
}

std::unique_ptr<Table> table_of(const Track& track, const Access& access, const Limits& limits) {
  const TrackHeader& header = track.header;
  auto table = std::make_unique<Table>();
  if (!order_samples(track, *table)) return nullptr;
  locate_samples(track, access.file.size, *table);
  const Configuration configuration = read_configuration(header.codec, track.configuration);
  table->stream = Stream::of(header.codec, configuration.length_size);
  table->limits = limits, table->is_claimed = true;
  table->orientation = Orientation::from_matrix(header.matrix_a, header.matrix_b, header.matrix_c, header.matrix_d);
  table->pixel_aspect = {header.pixel_width, header.pixel_height};
  const Colour colour{header.full_range, header.primaries, header.transfer, header.matrix};
  auto setup = has_parameter_sets(header.codec) ? setup_from_sequence(track, configuration, colour, access, *table)
                                                : setup_by_decoding(track, configuration, colour, access, *table);
  if (!setup) return nullptr;
  table->setups.push_back(std::move(*setup));
  table->claims = {.stream_index = header.stream_index,
                   .time_base = {1, header.timescale},
                   .begin = table->pts[0],
                   .duration = table->end - table->pts[0],
                   .num_frames = header.sample_count,
                   .bit_rate = bit_rate(header)};
  if (header.duration)
    table->claims.fps = static_cast<double>(header.sample_count * header.timescale) / header.duration;
  return table;
}

}  // namespace

std::unique_ptr<Table> table_from_mp4(const Access& access, const OpeningRules& rules) {
  const Pieces moov = read_moov(access);
  std::vector<Track> tracks;
  try {
    if (!moov.each.empty()) tracks = parse_moov(moov.each[0], rules.limits.frames);
  } catch (const std::length_error&) {
    check_frame_count(INT64_MAX, rules.limits);
  }
  std::erase_if(tracks, [&](const Track& track) {
    return rules.stream_index && track.header.stream_index != rules.stream_index;
  });
  return tracks.empty() ? nullptr : table_of(*std::ranges::max_element(tracks, {}, candidacy), access, rules.limits);
}

}  // namespace torchvid
