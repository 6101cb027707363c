#include "parse/sample_order.h"

#include <algorithm>
#include <numeric>

namespace torchvid {
namespace {

void locate(std::span<const Sample> samples, int64_t file_size, SampleOrder& order) {
  auto& summary = order.summary;
  summary.intact_packets = samples.size();
  int64_t previous_end = samples[0].offset;
  for (int64_t packet = 0; const Sample& sample : samples) {
    order.spans.push_back({sample.offset, sample.size});
    if (sample.is_sync) order.entries.push_back(packet);
    summary.widest_gap =
        sample.offset < previous_end ? INT64_MAX : std::max(summary.widest_gap, sample.offset - previous_end);
    previous_end = sample.offset + sample.size;
    if (previous_end > file_size) summary.intact_packets = std::min(summary.intact_packets, packet);
    ++packet;
  }
}

}  // namespace

std::optional<SampleOrder> order_samples(const Track& track, int64_t file_size) {
  const std::vector<Sample>& samples = track.samples;
  const auto time_of = [&](int64_t packet) { return samples[packet].pts; };
  std::vector<int64_t> shown(samples.size());
  std::iota(shown.begin(), shown.end(), 0);
  SampleOrder order;
  order.summary.reorders = !std::ranges::is_sorted(shown, {}, time_of);
  if (order.summary.reorders) std::ranges::sort(shown, {}, time_of);
  if (!samples[0].is_sync || std::ranges::adjacent_find(shown, {}, time_of) != shown.end()) return std::nullopt;

  order.ranks.resize(samples.size());
  for (int64_t rank = 0; const int64_t packet : shown) {
    const Sample& sample = samples[packet];
    order.ranks[packet] = rank++;
    if (!sample.is_shown) continue;
    if (sample.pts < samples[0].pts) return std::nullopt;
    if (sample.is_sync) order.keyframes.push_back(order.pts.size());
    order.packet_of_frame.push_back(packet);
    order.pts.push_back(static_cast<double>(sample.pts) / track.header.timescale);
    order.summary.end_ticks = sample.pts + sample.duration;
  }
  locate(samples, file_size, order);
  return order;
}

}  // namespace torchvid
