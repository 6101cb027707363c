// The planner's work on each packet: check it against the frame table, and keep it only if a wanted frame needs it.
#pragma once

#include "packets.h"
#include "parse/inspector.h"

namespace torchvid {

// Consecutive packets of the stream.
struct Stretch {
  int64_t entry;       // where their decoder started, or will
  int64_t first_rank;  // pictures shown earlier do not decode from there
  int64_t first;
  int64_t stop;  // one past the last that the wanted frames need; any further ones are a look ahead
  Bytes data;
  int64_t data_offset;  // what the spans' offsets count from
  std::span<const Span> spans;
};

struct SelectionRules {
  std::span<const int64_t> ranks;    // of every packet of the stream
  std::span<const int64_t> corrupt;  // packets that the demuxer found to lack bytes, ascending
  bool is_claimed;                   // the ranks and entries are the container's word
  bool hidden_may_fail;              // a packet without a picture lacks references, and is not one itself
  bool carries_on;                   // the decoder will be asked for later frames, so keep what they need
};

struct Selection {
  Buffer payload;
  std::vector<RunPacket> packets;
  std::vector<int64_t> starts;       // for each stretch, its first position in `packets`
  std::vector<int64_t> start_flags;  // and the flags of its first packet
  bool contradicts_table = false;
  std::optional<int64_t> damaged;  // the first needed packet that is malformed
};

// `wanted` holds packet numbers in ascending order.
Selection select_packets(Inspector& inspector, std::span<const Stretch> stretches, std::span<const int64_t> wanted,
                         const SelectionRules& rules);

// Throws unless the packet lies within the data.
Bytes packet_at(Bytes data, int64_t offset, int64_t size);

}  // namespace torchvid
