// What Python may know of an open video, and its runs, for the tools that decode them with PyAV.
#include "python/functions.h"

#include "ffmpeg/witness.h"
#include "index/decoder.h"
#include "storage/sequence.h"

namespace torchvid::binding {
namespace {

auto describe(Handle<Video> video) {
  const Table& t = *video->table;
  return std::tuple(t.stream.codec_name, has_parameter_sets(t.stream.codec), t.claims, t.setups, t.crop, t.orientation,
                    t.pixel_aspect, t.faults, video->size(), t.is_claimed, t.is_demuxed, t.is_irregular,
                    t.packets_decoded, t.store.image_kind.has_value());
}

auto arrays(Handle<Video> video) {
  const auto& t = video->table;
  return std::tuple(Array(t, t->durations), Array(t, t->packet_of_frame), Array(t, t->ranks), Array(t, t->entries),
                    Array(t, t->store.spans));
}

Object reader(Handle<Video> video) {
  return video->file ? video->file->reader(Abandoned()) : throw std::logic_error("a sequence has no one file");
}

std::vector<Buffer> image_names(Handle<Video> video) {
  std::vector<Buffer> names;
  const auto& images = video->table->store.images;
  for (int64_t frame = 0; images && frame < images->size(); ++frame) {
    const std::string name = images->name(frame);
    names.emplace_back(name.begin(), name.end());
  }
  return names;
}

std::vector<Handle<Reading>> plan(Handle<Video> video, std::span<const int64_t> frames, int64_t cores) {
  // Nothing is written, so a frame's place in `frames` stands in for its address.
  const Slot slot{frames, {Framing()}, 0, {{std::ssize(frames)}, {1}, {}}};
  std::vector<Handle<Reading>> readings;
  for (Reading& reading : lay_out(*video, Wanted(*video->table, {&slot, 1}, Look()), cores, 1)) {
    readings.push_back(std::make_shared<Reading>(std::move(reading)));
  }
  return readings;
}

auto read(Handle<Video> video, Handle<Reading> reading, int64_t parts) {
  std::vector<std::tuple<Handle<Video>, int64_t, Array, Array, Array>> results;
  Counters unused;
  for (Run& whole : read_runs(*video, *reading, unused, Abandoned())) {
    for (Run& part : split(std::move(whole), parts)) {
      const auto run = std::make_shared<const Run>(std::move(part));
      const auto own = run->table == video->table ? nullptr : std::make_shared<Video>(Video{video->file, run->table});
      results.emplace_back(own, run->setup - run->table->setups.data(), Array(run, *run->payload),
                           Array(run, run->packets), Array(run, run->writes));
    }
  }
  return results;
}

auto decoder_settings(Handle<Video> video, int64_t width, int64_t height, int64_t threads) {
  const Table& table = *video->table;
  const Bytes extradata = extradata_of(table.stream);
  return std::tuple(table.stream.decoder_name, Buffer(extradata.begin(), extradata.end()),
                    decoder_options(table.stream, width, height, threads, table.limits));
}

Handle<Witness> open_witness(Handle<Video> video, int64_t width, int64_t height) {
  return Witness::for_stream(video->table, width, height);
}

void examine(Handle<Witness> witness, Bytes packet, int64_t number) { witness->examine(packet, number); }

Colour picture_colour(Handle<Video> video, int64_t packet, FfmpegTags tags) {
  return colour_of(tags, video->table->stream.codec, video->table->setup_at(packet).format);
}

Failure damage(Handle<Video> video, int64_t packet, std::string evidence) {
  return video->table->damage(packet, evidence);
}

}  // namespace

PyMethodDef video_functions[] = {method<describe, Gil::kHold>("describe"),
                                 method<arrays, Gil::kHold>("arrays"),
                                 method<reader, Gil::kRelease>("reader"),
                                 method<image_names, Gil::kHold>("image_names"),
                                 method<plan, Gil::kRelease>("plan"),
                                 method<read, Gil::kRelease>("read"),
                                 method<decoder_settings, Gil::kHold>("decoder_settings"),
                                 method<open_witness, Gil::kRelease>("open_witness"),
                                 method<examine, Gil::kRelease>("examine"),
                                 method<picture_colour, Gil::kHold>("picture_colour"),
                                 method<damage, Gil::kHold>("damage"),
                                 method<count_cached_tables, Gil::kHold>("count_cached_tables"),
                                 {}};

}  // namespace torchvid::binding
