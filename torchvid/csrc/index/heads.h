// Learns what comes before an H.264 or HEVC packet's picture, if possible without reading all of the packet.
#pragma once

#include "index/table.h"
#include "parse/inspector.h"

namespace torchvid {

struct Head {
  std::unique_ptr<Inspector> inspector;  // a new one, which has seen this packet alone
  PacketFacts facts;                     // in whose flags kDamaged means nothing
};

// `read_whole` gives the packet as Pieces, and is called only if its picture does not begin within `start`.
template <typename ReadWhole>
Head inspect_head(const Stream& stream, Bytes headers, Bytes start, ReadWhole read_whole) {
  const auto inspect = [&](Bytes bytes) {
    auto inspector = make_inspector(stream.codec, stream.length_size, headers);
    Buffer payload;
    const PacketFacts facts = inspector->inspect(bytes, payload);
    return Head{std::move(inspector), facts};
  };
  Head head = inspect(start);
  return head.facts.flags & kHasSlice ? std::move(head) : inspect(read_whole().each[0]);
}

}  // namespace torchvid
