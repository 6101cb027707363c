#include "plan/planner.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "plan/images.h"
#include "plan/programs.h"
#include "plan/selection.h"

namespace torchvid {
namespace {

// Short groups of pictures are joined into runs of up to this many packets, since each run has a fixed cost.
constexpr int64_t kMaxJoinedPackets = 96, kMinJoinedPackets = 4;
// A read has a fixed cost too, so the packets of several short runs are fetched from a local file together.
constexpr int64_t kMaxPacketsPerRead = 192, kBytesPerRead = 3 << 19;
// An MP4 may list reordered pictures as if they were in order. Reading this many packets past the wanted ones shows it.
constexpr int64_t kReorderingWitnesses = 4;
// FFmpeg holds a picture back for at most 16 later ones, and for one more for each thread.
constexpr int64_t kOnwardLookahead = 40;
// Enough pictures from the cache to spread a run's fixed cost over, and few enough to spread a request over the cores.
constexpr size_t kRecallsPerRun = 16;
constexpr int64_t kMaxThreads = 16, kPacketsPerThread = 5;

std::vector<Group> group_by_entry(const Table& table, const std::vector<Write>& writes) {
  std::vector<std::pair<int64_t, Write>> sorted;
  for (const Write& write : writes) sorted.emplace_back(table.entry_for(write.packet), write);
  std::ranges::sort(sorted, {}, [](const auto& each) {
    return std::tuple(each.first, each.second.packet, each.second.view, each.second.address);
  });
  std::vector<Group> groups;
  for (const auto& [entry, write] : sorted) {
    if (groups.empty() || groups.back().entry != entry) groups.push_back({entry, 0, &table.setup_at(entry)});
    groups.back().writes.push_back(write);
    groups.back().stop = table.stop_after(write.packet);
  }
  return groups;
}

// Throws the fault of the earliest of these frames that has one.
void refuse_faulty_frames(const std::vector<Fault>& faults, Numbers frames) {
  std::ranges::sort(frames);
  const Failure* failure = nullptr;
  auto earliest = frames.end();
  for (const Fault& fault : faults) {
    const auto frame = std::ranges::lower_bound(frames, fault.frames.first);
    if (frame < earliest && *frame < fault.frames.stop) earliest = frame, failure = &fault.failure;
  }
  if (failure) throw *failure;
}

// An image may prove to have another format when it is read, and then needs views of its own.
std::shared_ptr<const std::vector<Placement>> placements_for_images(const Table& table, const Wanted& wanted) {
  return table.store.image_kind ? std::make_shared<const std::vector<Placement>>(wanted.placements) : nullptr;
}

// Whether one decoder could take the groups in turn.
bool may_follow(const Table& table, const Group& earlier, const Group& later) {
  return !table.is_irregular && later.setup == earlier.setup && later.entry >= earlier.stop;
}

}  // namespace

Wanted::Wanted(const Table& table, std::span<const Slot> slots, const Look& look, std::optional<Range> only)
    : look(look), frames{INT64_MAX, 0} {
  Numbers wanted_frames;
  for (const Slot& slot : slots) {
    const auto& [shape, strides, frame_strides] = slot.layout;
    const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    const int64_t views = slot.framings.size(), listed = slot.frames.size();
    if (count == 0) continue;
    if (!views || !listed || count % views || count % listed || listed % (count / views) ||
        shape.size() != strides.size()) {
      throw std::invalid_argument("a slot's frames, framings and layout do not agree");
    }
    const int64_t length = count / views, crops = count / listed;
    for (int64_t position = 0; position < count; ++position) {
      const int64_t view = position / length, frame = slot.frames[view / crops * length + position % length];
      if (only && (frame < only->first || frame >= only->stop)) continue;
      const auto& lookup = slot.framings[view].lookup;
      int64_t offset = 0;
      for (int64_t axis = shape.size(), rest = position; axis-- > 0; rest /= shape[axis]) {
        offset += rest % shape[axis] * strides[axis];
      }
      wanted_frames.push_back(frame);
      writes.push_back({table.packet_of_frame.at(frame), std::ssize(placements) + view,
                        reinterpret_cast<void*>(slot.address +
                                                offset * (lookup ? lookup->element_size : element_size(look.output)))});
      frames = {std::min(frames.first, frame), std::max(frames.stop, frame + 1)};
    }
    for (const Framing& framing : slot.framings) {
      Placement& placement = placements.emplace_back(Placement{framing, frame_strides});
      if (framing.program.empty()) continue;
      if (framing.lookup) throw std::invalid_argument("pixel operations do not apply to a frame with a lookup table");
      placement.program = programs.emplace_back(std::make_shared<Program>(make_program(framing, frame_strides, look)));
    }
  }
  if (!table.faults.empty()) refuse_faulty_frames(table.faults, std::move(wanted_frames));
}

std::vector<PendingFrame> Wanted::pending_frames() const {
  std::vector<PendingFrame> pending;
  for (const Write& write : writes) {
    if (const auto& program = placements[write.view].program) pending.push_back({program.get(), write.address});
  }
  return pending;
}

std::vector<Reading> lay_out(const Video& video, const Wanted& wanted, int64_t cores, int64_t min_runs,
                             std::shared_ptr<Continuation> continuation) {
  const Table& table = *video.table;
  std::vector<Group> groups = group_by_entry(table, wanted.writes);
  if (continuation && groups.size() != 1) throw std::logic_error("a decoder carries on only within its group");
  int64_t packets = 0, runs = 0, in_read = 0, in_run = 0;
  for (const Group& group : groups) packets += group.size();
  int64_t per_run = std::clamp(packets / std::max(min_runs, cores), kMinJoinedPackets, kMaxJoinedPackets);
  const int64_t packet_bytes = video.mean_packet_bytes();
  const int64_t affordable = video.is_remote() ? 0 : std::min(kBytesPerRead / packet_bytes, kMaxPacketsPerRead);
  const auto placements = placements_for_images(table, wanted);
  // Each image is a file, and a run reads its files in turn. Short runs fetch large or remote ones in parallel.
  if (table.store.image_kind) per_run = std::clamp<int64_t>(affordable, 1, per_run);
  std::vector<Reading> readings;
  for (Group& group : groups) {
    const Group* previous = readings.empty() ? nullptr : &readings.back().groups.back();
    in_read += group.size(), in_run += group.size();
    const bool starts_read =
        !previous || !may_follow(table, *previous, group) || in_read > std::max(per_run, affordable);
    if (starts_read) {
      auto views = previous && previous->setup == group.setup
                       ? readings.back().views
                       : make_views(table, group.setup->format, wanted.placements, wanted.look);
      readings.push_back({.views = std::move(views), .look = wanted.look, .continuation = continuation});
      readings.back().placements = placements, in_read = group.size();
    }
    if ((group.starts_run = starts_read || in_run > per_run)) ++runs, in_run = group.size();
    readings.back().likely_bytes += group.size() * packet_bytes;
    readings.back().groups.push_back(std::move(group));
  }
  // Give out about 1.5 threads for each core, since runs differ in length and cores would otherwise go idle.
  for (Reading& reading : readings) reading.threads = std::min({(3 * cores - 1) / (2 * runs) + 1, cores, kMaxThreads});
  return readings;
}

CachePlan consult(const std::function<PictureCache::Found(int64_t entry)>& find, const Video& video, Wanted& wanted) {
  const Table& table = *video.table;
  CachePlan plan;
  std::map<const Setup*, SharedViews> known_views;
  const auto views_for = [&](const Setup* setup) {
    auto& views = known_views[setup];
    if (!views) views = make_views(table, setup->format, wanted.placements, wanted.look);
    return views;
  };
  for (Group& group : group_by_entry(table, std::exchange(wanted.writes, {}))) {
    auto [kept, filling] = find(group.entry);
    if (filling) {
      const int64_t bytes = (filling->packets.back() + 1 - group.entry) * video.mean_packet_bytes();
      const auto views = views_for(group.setup);
      group.starts_run = true;
      plan.fillings.push_back({.groups = {std::move(group)},
                               .views = views,
                               .look = wanted.look,
                               .likely_bytes = bytes,
                               .filling = std::move(filling)});
      plan.fillings.back().placements = placements_for_images(table, wanted);
      continue;
    }
    for (const Write& write : group.writes) {
      const KeptPicture* picture = kept ? kept->find(write.packet) : nullptr;
      if (!picture) {
        wanted.writes.push_back(write);
        continue;
      }
      if (plan.recalls.empty() || plan.recalls.back().setup != group.setup ||
          plan.recalls.back().writes.size() == kRecallsPerRun) {
        plan.recalls.push_back(
            {.table = video.table, .setup = group.setup, .views = views_for(group.setup), .look = wanted.look});
      }
      plan.recalls.back().writes.push_back(write), plan.recalls.back().recalled.emplace_back(kept, picture);
    }
  }
  return plan;
}

std::vector<Run> read_runs(const Video& video, const Reading& reading, Counters& counters,
                           const Abandoned& abandoned) try {
  const Stopwatch stopwatch(counters.read_seconds);
  const Table& table = *video.table;
  if (table.store.image_kind) return read_images(video, reading, counters, abandoned);
  const Setup& setup = *reading.groups[0].setup;
  Continuation* const onward = reading.continuation.get();
  const int64_t lookahead = onward ? kOnwardLookahead : kReorderingWitnesses * table.may_hide_reordering;
  std::vector<PacketStretch> stretches;
  Numbers wanted;
  for (const Group& group : reading.groups) {
    stretches.push_back({group.entry, onward ? onward->next_packet : group.entry, group.stop, group.stop + lookahead});
    for (const Write& write : group.writes) wanted.push_back(write.packet);
  }
  if (reading.filling) {
    wanted = reading.filling->packets;
    stretches[0].stop = table.stop_after(wanted.back()), stretches[0].lookahead_stop = stretches[0].stop + lookahead;
  }
  PacketChoice selection = select_packets({*video.file, abandoned}, table, stretches, wanted,
                                          onward ? onward->headers : setup.headers, onward);
  counters.bytes_read += selection.payload.size();
  const Run blank{.table = video.table,
                  .setup = &setup,
                  .payload = std::make_shared<const Buffer>(std::move(selection.payload)),
                  .views = reading.views,
                  .look = reading.look,
                  .keeps_headers = selection.headers == setup.headers,
                  .continuation = reading.continuation,
                  .filling = reading.filling,
                  .album = reading.album};
  if (onward) onward->headers = std::move(selection.headers);
  std::vector<Run> runs;
  for (size_t i = 0; const Group& group : reading.groups) {
    const auto& [packets, first, is_suspect] = selection.stretches[i++];
    // After a gap, H.264 and HEVC can start again only at a closed entry, or in a new decoder.
    const bool needs_new_decoder = has_parameter_sets(table.stream.codec) && !(first.flags & kClosedEntry);
    Run& run = group.starts_run || needs_new_decoder ? runs.emplace_back(blank) : runs.back();
    run.packets.insert(run.packets.end(), packets.begin(), packets.end());
    run.is_suspect |= is_suspect;
    run.writes.insert(run.writes.end(), group.writes.begin(), group.writes.end());
    const int64_t useful_threads = std::max<int64_t>(run.packets.size() / kPacketsPerThread, 1);
    run.threads = onward ? reading.threads : std::min(reading.threads, useful_threads);
  }
  return runs;
} catch (const Failure& failure) {
  if (!reading.filling || !failure.is_damage()) throw;
  // Filling the cache reads the whole group, and the wanted frames may not depend on the damaged part of it.
  reading.filling->condemn();
  Reading plain = reading;
  plain.filling = nullptr;
  return read_runs(video, plain, counters, abandoned);
}

}  // namespace torchvid
