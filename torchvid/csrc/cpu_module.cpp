// The torchvid._cpu module. torchvid/_cpu.pyi says what its functions take and return.
#include "binding.h"

#include "cached_read.h"
#include "ffmpeg/feed.h"
#include "kernel/host.h"
#include "parse/listing.h"
#include "parse/sample_order.h"
#include "parse/selection.h"

namespace torchvid {
namespace {

using binding::Array;
using binding::fields_of;
using binding::Gil;
using binding::Handle;
using binding::method;
using Integers = std::vector<int64_t>;

using TableArrays = std::tuple<Integers, Array, Array, Array, Array, Array, Array>;
using TrackResult = std::tuple<Integers, Buffer, std::optional<TableArrays>>;

std::optional<TableArrays> arrays_of(std::optional<SampleOrder> order) {
  if (!order) return std::nullopt;
  return TableArrays(fields_of(order->summary), std::move(order->spans), std::move(order->ranks),
                     std::move(order->packet_of_frame), std::move(order->entries), std::move(order->keyframes),
                     std::move(order->pts));
}

std::optional<std::vector<TrackResult>> read_tracks(Bytes moov, int64_t file_size, int64_t max_samples) try {
  std::vector<TrackResult> results;
  for (const Track& track : parse_moov(moov, max_samples)) {
    results.emplace_back(fields_of(track.header), Buffer(track.configuration.begin(), track.configuration.end()),
                         arrays_of(order_samples(track, file_size)));
  }
  return results;
} catch (const std::length_error&) {
  return std::nullopt;
}

std::optional<std::tuple<Integers, Buffer, Array, Array, Array>> list_packets(Bytes file, bool rounds_durations) {
  auto listing = !file.empty() && file[0] == 'R' ? list_avi(file) : list_matroska(file, rounds_durations);
  if (!listing) return std::nullopt;
  return std::tuple(fields_of(listing->track), Buffer(listing->configuration.begin(), listing->configuration.end()),
                    Array(std::move(listing->spans)), Array(std::move(listing->ticks)),
                    Array(std::move(listing->durations)));
}

std::tuple<int64_t, Buffer, std::optional<Integers>> configuration(Codec codec, Bytes record) {
  Configuration read = read_configuration(codec, record);
  return {read.length_size, read.headers, read.format ? std::optional(fields_of(*read.format)) : std::nullopt};
}

std::tuple<Array, Array, std::vector<Buffer>, int64_t> inspect(Codec codec, size_t length_size, Bytes headers,
                                                               int64_t last_order, Bytes data,
                                                               std::span<const Span> spans) {
  const auto inspector = make_inspector(codec, length_size, headers);
  inspector->last_order = last_order;
  Buffer payload;
  payload.reserve(data.size());
  std::vector<std::pair<Span, PacketFacts>> packets;
  std::vector<Buffer> snapshots;
  for (const Span& span : spans) {
    const int64_t start = payload.size();
    const PacketFacts facts = inspector->inspect(packet_at(data, span.offset, span.size), payload);
    packets.push_back({{start, std::ssize(payload) - start}, facts});
    if (facts.flags & kNewHeaders) snapshots.push_back(inspector->headers());
  }
  snapshots.push_back(inspector->headers());
  return {Array(std::move(payload)), Array(std::move(packets)), snapshots, inspector->last_order};
}

using StretchFields = std::tuple<int64_t, int64_t, int64_t, int64_t, Bytes, int64_t, std::span<const Span>>;

auto select(Codec codec, size_t length_size, Bytes headers, std::vector<StretchFields> fields, Integers wanted,
            std::span<const int64_t> ranks, std::span<const int64_t> corrupt, bool is_claimed, bool hidden_may_fail,
            bool carries_on) {
  std::vector<Stretch> stretches;
  for (const auto& each : fields)
    stretches.push_back(std::apply([](auto... field) { return Stretch{field...}; }, each));
  const auto inspector = make_inspector(codec, length_size, headers);
  Selection made =
      select_packets(*inspector, stretches, wanted, {ranks, corrupt, is_claimed, hidden_may_fail, carries_on});
  return std::tuple(Array(std::move(made.payload)), Array(std::move(made.packets)), made.starts, made.start_flags,
                    int64_t{made.contradicts_table}, made.damaged, carries_on ? inspector->headers() : Buffer());
}

int64_t adopt_ffmpeg(Bytes library_path, uintptr_t context, uintptr_t keyframe, int64_t pts) {
  const std::string path(library_path.begin(), library_path.end());
  return libav::adopt(path.c_str(), libav::unwrap<libav::Context>(context), libav::unwrap<libav::Frame>(keyframe), pts);
}

Handle<Feed> make_feed(uintptr_t context, int64_t threads, Codec codec, int64_t depth, bool is_rgb) {
  return std::make_shared<Feed>(libav::unwrap<libav::Context>(context), threads, codec == Codec::kH264, depth, is_rgb);
}

Handle<Converter> make_converter(int max_vector_bits) { return std::make_shared<HostConverter>(max_vector_bits); }

auto decode(Handle<Feed> feed, Handle<Converter> converter, Bytes headers, Bytes payload,
            std::span<const RunPacket> packets, std::vector<std::tuple<int64_t, Bytes>> palettes,
            std::span<const View> views, std::vector<std::tuple<int64_t, size_t, uintptr_t>> writes,
            bool every_picture_shows, bool carries_on, Bytes stop_flag, Bytes exit_flag) {
  HostRun run{headers, payload, packets, {}, {}, every_picture_shows, carries_on, {stop_flag, exit_flag}};
  for (const auto& [packet, palette] : palettes) run.palettes[packet] = palette;
  for (const auto& [packet, view, address] : writes) {
    run.targets[packet].push_back({&views[view], reinterpret_cast<void*>(address)});
  }
  const FeedOutcome outcome = feed->decode(std::move(run), *converter);
  return std::tuple(outcome.pictures, outcome.last_packet, int64_t{outcome.is_drained}, outcome.damaged,
                    outcome.evidence);
}

PyMethodDef methods[] = {method<read_tracks, Gil::kBySize>("read_tracks"),
                         method<list_packets, Gil::kBySize>("list_packets"),
                         method<configuration, Gil::kHold>("read_configuration"),
                         method<inspect, Gil::kBySize>("inspect"),
                         method<select, Gil::kBySize>("select"),
                         method<read_if_cached, Gil::kBySize>("read_if_cached"),
                         method<adopt_ffmpeg, Gil::kHold>("adopt_ffmpeg"),
                         method<make_feed, Gil::kHold>("make_feed"),
                         method<make_converter, Gil::kHold>("make_converter"),
                         method<decode, Gil::kRelease>("decode"),
                         {}};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "torchvid._cpu", nullptr, -1, methods};

}  // namespace
}  // namespace torchvid

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&torchvid::definition); }
