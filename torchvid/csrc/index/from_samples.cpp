// The frame table of an MP4 whose packets have contradicted its index. The index still says how many frames there are
// and when they are shown, so that no answer depends on whether the contradiction has been met yet. The packets say
// which picture each frame is, and how to decode it.
#include <algorithm>

#include "index/losses.h"
#include "index/opening.h"

namespace torchvid {
namespace {

Probe probe_of(const Table& claimed) {
  const PictureFormat& format = claimed.setups[0].format;
  const FfmpegTags tags = FfmpegTags::of(format.colour);
  return {.claims = claimed.claims,
          .first = {format.width, format.height, format.pixel_format, format.chroma_location, tags, tags},
          .pixel_aspect = claimed.pixel_aspect,
          .crop = claimed.crop};
}

Survey survey_of(const Table& claimed, const Access& access) {
  Survey survey(claimed.stream, claimed.stream.extradata, claimed.limits);
  claimed.store.for_each_packet(access, claimed.intact_packets, claimed.limits, [&](int64_t number, Bytes packet) {
    survey.take(packet);
    check_expansion(survey.total_bytes, access.file.size, claimed.limits);
    // Ranks stand in for times. Each packet counts as cut until the loop below finds its frame.
    survey.marks.push_back({.ticks = claimed.ranks[number],
                            .duration = 1,
                            .is_key = std::ranges::binary_search(claimed.entries, number),
                            .is_cut = true});
  });
  for (const int64_t packet : claimed.packet_of_frame) {
    if (packet < survey.size()) survey.marks[packet].is_cut = false;
  }
  survey.store = claimed.store, survey.probe = probe_of(claimed);
  return survey;
}

}  // namespace

std::unique_ptr<Table> table_from_samples(const Table& claimed, const Access& access, const OpeningRules& rules) {
  Survey survey = survey_of(claimed, access);
  auto table = table_of(survey, access, rules.leading_packets);
  const auto shows_picture = [&](int64_t packet) {
    return packet < survey.size() && table->ranks[packet] != kNoPicture;
  };
  const int64_t count = claimed.packet_of_frame.size();
  Numbers places;
  std::vector<Fault> faults = claimed.faults;
  for (int64_t frame = 0; frame < count; ++frame) {
    const int64_t packet = claimed.packet_of_frame[frame];
    if (shows_picture(packet)) {
      const Numbers& found = table->packet_of_frame;
      do places.push_back(frame);  // twice for a packet with two pictures, which is a fault already
      while (places.size() < found.size() && found[places.size()] == found[places.size() - 1]);
    } else if (packet < survey.size() && (places.empty() || !(survey.flags(packet) & kHidden))) {
      // A sample that only holds headers leaves the picture before on the screen. Any other should have had its own.
      faults.push_back(
          {{frame, frame + 1}, {Failure::kDamaged, "frame " + std::to_string(frame) + " does not decode"}});
    }
  }
  if (places.size() != table->packet_of_frame.size()) throw Failure{Failure::kDamaged, "its pictures come out twice"};
  spread_frames(*table, places, count);
  table->faults.insert(table->faults.begin(), faults.begin(), faults.end());
  table->pts = claimed.pts, table->end = claimed.end, table->durations = claimed.durations;
  table->keyframes = claimed.keyframes, table->orientation = claimed.orientation;
  return table;
}

}  // namespace torchvid
