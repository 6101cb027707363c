// The arrays of a frame table, for a track whose timestamps are taken at their word.
#pragma once

#include <optional>

#include "packets.h"
#include "parse/mp4.h"

namespace torchvid {

// torchvid.index.table.FrameTable explains these.
struct SampleOrder {
  std::vector<Span> spans;
  std::vector<int64_t> ranks, packet_of_frame, entries, keyframes;
  std::vector<double> pts;

  // Mirrored by torchvid.index.mp4.Summary.
  struct {
    int64_t end_ticks = 0;
    int64_t intact_packets = 0;
    int64_t widest_gap = 0;  // in bytes between neighbouring packets; the greatest int64 if they go backwards
    int64_t reorders = 0;
  } summary;
};

// Nothing if two samples share a time, or if the first frame shown may not be decodable.
std::optional<SampleOrder> order_samples(const Track& track, int64_t file_size);

}  // namespace torchvid
