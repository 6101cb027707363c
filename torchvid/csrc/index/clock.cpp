#include "index/clock.h"

#include <algorithm>

#include "index/ordering.h"

namespace torchvid {
namespace {

using Times = std::span<const std::optional<double>>;

bool is_known(const std::optional<double>& time) { return time.has_value(); }

// Each missing time is counted on from the last known one, or back from the first.
std::vector<double> fill_gaps(Times times, double period) {
  std::vector<double> filled;
  int64_t anchor = std::ranges::find_if(times, is_known) - times.begin();
  const bool has_anchor = anchor < std::ssize(times);
  for (int64_t frame = 0; frame < std::ssize(times); ++frame) {
    if (times[frame]) anchor = frame;
    filled.push_back(has_anchor ? *times[anchor] + (frame - anchor) * period : frame * period);
  }
  return filled;
}

}  // namespace

std::vector<double> frame_times(Times times, double period) {
  const std::vector<double> filled = fill_gaps(times, period);
  std::vector<double> repaired = filled;
  // The right times may be on the wrong frames, as when a muxer has stamped packets in decoding order.
  if (std::ranges::all_of(times, is_known) && longest_move(filled) <= kLongestReordering) {
    std::ranges::sort(repaired);
    if (std::ranges::adjacent_find(repaired) == repaired.end()) return repaired;
  }
  // Otherwise a step back is a clock that has started again, and all later times are moved to follow on.
  double shift = 0;
  repaired[0] = filled[0];
  for (size_t frame = 1; frame < filled.size(); ++frame) {
    if (const double step = filled[frame] - filled[frame - 1]; step < 0) shift += period - step;
    repaired[frame] = std::max(filled[frame] + shift, repaired[frame - 1]);  // adding may round equal times apart
  }
  return repaired;
}

}  // namespace torchvid
