// The planner's work on each packet: check it against the frame table, and keep it only if a wanted frame needs it.
#pragma once

#include "plan/run.h"

namespace torchvid {

// Consecutive packets of the stream.
struct PacketStretch {
  int64_t entry;  // where their decoder started, or will
  int64_t first;
  int64_t stop;            // one past the last that the wanted frames need
  int64_t lookahead_stop;  // one past the last that is read, to check the order or to make a decoder give up pictures
};

struct KeptPackets {
  std::vector<RunPacket> packets;
  PacketFacts first;  // of the stretch's first packet
  bool is_suspect = false;
};

struct PacketChoice {
  Buffer payload;
  std::vector<KeptPackets> stretches;
  Buffer headers;  // those in force at the end
};

// `wanted` holds packet numbers in ascending order, and `headers` are those in force at the start. With `onward`, the
// decoder will be asked for later frames, and so keeps what they need.
PacketChoice select_packets(const Access& access, const Table& table, std::span<const PacketStretch> stretches,
                            std::span<const int64_t> wanted, Bytes headers, Continuation* onward);

}  // namespace torchvid
