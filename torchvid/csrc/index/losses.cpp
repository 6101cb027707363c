#include "index/losses.h"

#include <algorithm>
#include <cmath>

#include "index/ordering.h"

namespace torchvid {
namespace {

// A few bytes of a header can claim any duration, and each lost frame takes memory in the table.
constexpr int64_t kMostLostFrames = 1 << 20;

// The mean of the steps near the median one, since timestamps may be rounded to the millisecond.
double usual_step(const std::vector<double>& times, double otherwise) {
  std::vector<double> steps;
  for (size_t i = 1; i < times.size(); ++i) steps.push_back(times[i] - times[i - 1]);
  if (steps.size() < 2) return otherwise;
  const auto middle = steps.begin() + (steps.size() - 1) / 2;
  std::ranges::nth_element(steps, middle);
  std::erase_if(steps, [median = *middle](double step) { return std::abs(step - median) >= median / 2; });
  return steps.empty() ? otherwise : std::reduce(steps.begin(), steps.end()) / steps.size();
}

std::string describe(Range frames) {
  const std::string first = std::to_string(frames.first), last = std::to_string(frames.stop - 1);
  return first == last ? "frame " + first + " is" : "frames " + first + " to " + last + " are";
}

// How many frames are lost before each of a table's frames, and after its last.
class Gaps {
 public:
  Gaps(const Table& table, double period)
      : step(usual_step(table.pts, period)),
        counts(table.pts.size() + 1),
        pts_(table.pts),
        room_(std::clamp<int64_t>(table.limits.frames - pts_.size(), 0, kMostLostFrames)) {}

  // Records that this much time is missing before `frame`, unless a gap there is already known.
  void set(int64_t frame, double seconds) {
    if (counts[frame] > 0 || !(step > 0)) return;
    room_ -= counts[frame] = std::llround(std::clamp<double>(seconds / step, 0, room_));
  }

  // Records a gap before each of these frames whose time is further than usual from the previous frame's.
  void measure(Range frames) {
    for (int64_t frame = std::max<int64_t>(frames.first, 1); frame < std::min(frames.stop, std::ssize(pts_)); ++frame) {
      set(frame, pts_[frame] - pts_[frame - 1] - step);
    }
  }

  const double step;
  Numbers counts;

 private:
  const std::vector<double>& pts_;
  int64_t room_;
};

// Returns the new index of each old frame, and then the new count.
Numbers insert_frames(const Gaps& gaps, Table& table) {
  const int64_t present = table.pts.size();
  Numbers places;
  std::vector<double> pts, durations;
  for (int64_t frame = 0; frame <= present; ++frame) {
    const int64_t count = gaps.counts[frame];
    const double before = frame > 0 ? table.pts[frame - 1] : table.pts[0] - (count + 1) * gaps.step;
    const double step = frame > 0 && frame < present ? (table.pts[frame] - before) / (count + 1) : gaps.step;
    for (int64_t i = 1; i <= count; ++i) pts.push_back(before + i * step), durations.push_back(step);
    places.push_back(pts.size());
    if (frame == present) break;
    pts.push_back(table.pts[frame]), durations.push_back(table.durations.empty() ? 0 : table.durations[frame]);
  }
  if (gaps.counts.back() > 0) table.end = pts.back() + gaps.step;
  if (!table.durations.empty()) table.durations = std::move(durations);
  table.pts = std::move(pts);
  spread_frames(table, {places.begin(), places.end() - 1}, places.back());
  return places;
}

}  // namespace

void spread_frames(Table& table, const Numbers& places, int64_t count) {
  Numbers packets;
  for (size_t frame = 0; frame < places.size(); ++frame) {
    packets.resize(frame + 1 < places.size() ? places[frame + 1] : count, table.packet_of_frame[frame]);
  }
  table.packet_of_frame = std::move(packets);
  for (int64_t& keyframe : table.keyframes) keyframe = places[keyframe];
  for (Fault& fault : table.faults) fault.frames = {places[fault.frames.first], places[fault.frames.stop - 1] + 1};
}

void account_for_losses(const Survey& survey, Table& table) {
  const Shortfall& shortfall = survey.probe.shortfall;
  const int64_t present = table.pts.size(), first_entry = table.entries[0];
  int64_t damaged = std::max(first_entry, table.is_irregular ? std::ranges::min(table.packet_of_frame) : 0);
  while (damaged < survey.size() && !(survey.flags(damaged) & kDamaged)) ++damaged;
  if (damaged == survey.size() && !shortfall.lacks_start && !shortfall.is_short) return;

  // A lost picture would have been shown no further than this from its place in decoding order.
  const int64_t reach = std::min(longest_move(table.packet_of_frame), kLongestReordering);
  Numbers decoded = table.packet_of_frame;
  std::ranges::sort(decoded);
  const auto place_of = [&](int64_t packet) { return std::ranges::lower_bound(decoded, packet) - decoded.begin(); };
  Gaps gaps(table, survey.probe.period);
  if (shortfall.lacks_start) gaps.set(0, table.pts[0]);
  int64_t measured = 0;
  for (const int64_t packet : table.corrupt_packets) {
    const auto entry = std::ranges::upper_bound(table.entries, packet);
    const int64_t stop = (entry == table.entries.end() ? present : place_of(*entry)) + reach + 1;
    if (packet < first_entry) continue;
    gaps.measure({std::max(place_of(packet) - reach, measured), stop});
    measured = stop;
  }
  int64_t whole = present;  // the frames that are sure of their indices, if the end is missing
  if (shortfall.lacks_end) {
    gaps.measure({present - reach, present});
    gaps.set(present, std::max(shortfall.stated_end.value_or(0) - table.pts.back() - gaps.step,
                               survey.marks.back().is_corrupt ? 0 : gaps.step));
    // Times in decoding order, as in AVI, cannot show between which frames the lost ones belong.
    const bool times_show_gaps = !std::ranges::is_sorted(survey.marks, {}, &PacketMarks::ticks);
    whole = std::max<int64_t>(present - reach, 0);
    while (times_show_gaps && whole < present && gaps.counts[whole] == 0) ++whole;
    for (const Fault& fault : table.faults) {
      if (fault.frames.stop == present) whole = std::min(whole, fault.frames.first);
    }
  }

  const Numbers places = insert_frames(gaps, table);
  std::vector<Fault> faults;
  if (shortfall.is_short) {
    const Range lost{places[whole] - gaps.counts[whole], places.back()};
    const std::string held =
        "the file is cut short, and holds only its first " + std::to_string(lost.first) + " frames";
    faults.push_back(
        {lost, {Failure::kTruncated, shortfall.lacks_end ? held : "the file is cut short after its frames"}});
  }
  for (int64_t frame = 0; frame < present; ++frame) {
    const Range lost{places[frame] - gaps.counts[frame], places[frame]};
    if (lost.first < lost.stop)
      faults.push_back({lost, {Failure::kDamaged, describe(lost) + " missing from the file"}});
  }
  // These faults name no frames. They are for `check` to report; a request fails only if it needs a damaged packet.
  if (shortfall.lacks_start) faults.push_back({{}, {Failure::kDamaged, "it is damaged before its first frame"}});
  if (damaged < survey.size()) faults.push_back({{}, table.damage(damaged)});
  table.faults.insert(table.faults.begin(), faults.begin(), faults.end());
}

}  // namespace torchvid
