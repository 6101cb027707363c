// The frame table of an ordinary MP4, from its sample tables alone.
#include <algorithm>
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
  const Ratio unit{1, track.header.timescale};
  table.ranks.resize(samples.size());
  table.packet_of_frame.reserve(samples.size()), table.pts.reserve(samples.size());
  for (int64_t rank = 0; const int64_t packet : shown) {
    const Sample& sample = samples[packet];
    table.ranks[packet] = rank++;
    if (!sample.is_shown) continue;
    if (sample.pts < samples[0].pts) return false;
    if (sample.is_sync) table.keyframes.push_back(table.pts.size());
    table.packet_of_frame.push_back(packet);
    table.pts.push_back(unit.times(sample.pts));
    table.end = unit.times(sample.pts + sample.duration);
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
  // An edit list may hide all the packets that are lost.
  const std::string extent = frames.first == frames.stop ? " after its frames" : ", and holds only the first " + held;
  table.faults = {{frames, {Failure::kTruncated, "the file is cut short" + extent}}};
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
  const auto [inspector, facts] = inspect_head(table.stream, configuration.headers, start, read_whole);
  if (!starts_well(facts.flags, facts.flags & kHasSlice)) return std::nullopt;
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
  const PacketFacts facts = make_inspector(stream.codec, 0, configuration.headers)->inspect(first, payload);
  const auto seen = glimpse(stream, configuration.headers, first, table.limits);
  if (!seen || !starts_well(facts.flags, true)) return std::nullopt;
  return Setup{.headers = configuration.headers,
               .format = format_of(*seen, stream.codec_name, colour, table.limits),
               .digest = facts.format_digest};
}

// The shape of a pixel: that of the pasp box, or else the ratio of the track's shown size to its stored size.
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

std::unique_ptr<Table> table_from_mp4(const Access& access, const OpeningRules& rules) {
  Windows file(access);
  const Bytes moov = read_moov(file);
  std::vector<Track> tracks;
  try {
    if (!moov.empty()) tracks = parse_moov(moov, rules.limits.frames);
  } catch (const TooManySamples&) {
    refuse_frame_count(rules.limits);
  }
  std::erase_if(tracks, [&](const Track& track) {
    return rules.stream_index && track.header.stream_index != rules.stream_index;
  });
  return tracks.empty() ? nullptr : table_of(*std::ranges::max_element(tracks, {}, candidacy), file, rules.limits);
}

}  // namespace torchvid
