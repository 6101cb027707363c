#include "plan/thinning.h"

#include <algorithm>
#include <cstring>

namespace torchvid {
namespace {

// `needed` holds the slots that later frames will read. It is updated to those needed before this packet.
void erase_needless_frames(Candidate& candidate, SlotMask& needed) {
  auto& [packet, frames, is_wanted] = candidate;
  packet.is_droppable =
      std::ranges::none_of(frames, [&](const CodedFrame& frame) { return frame.is_pinned || frame.writes & needed; });
  for (size_t count = frames.size(), at = count; at-- > 0;) {
    const CodedFrame& frame = frames[at];
    const bool is_shown = at == count - 1;
    if (frame.is_pinned || frame.writes & needed || (is_shown && is_wanted)) {
      needed = (needed & ~frame.writes) | frame.reads;
    } else {
      frames.erase(frames.begin() + at);
      if (is_shown) packet.is_shown = false;
    }
  }
}

// Moves the bytes of the frames together, and points the packets at them.
void close_gaps(std::span<Candidate> candidates, Buffer& payload) {
  int64_t end = candidates[0].packet.offset;
  for (auto& [packet, frames, is_wanted] : candidates) {
    const int64_t start = end;
    for (const CodedFrame& frame : frames) {
      std::memmove(payload.data() + end, payload.data() + packet.offset + frame.bytes.offset, frame.bytes.size);
      end += frame.bytes.size;
    }
    packet.offset = start, packet.size = end - start;
  }
  payload.resize(end);
}

}  // namespace

std::vector<RunPacket> thin_out(std::vector<Candidate> candidates, bool carries_on, Buffer& payload) {
  const auto has_no_frames = [](const Candidate& candidate) { return candidate.frames.empty(); };
  if (!candidates.empty() && std::ranges::none_of(candidates, has_no_frames)) {
    SlotMask needed = carries_on ? ~SlotMask() : 0;
    for (size_t at = candidates.size(); at-- > 0;) erase_needless_frames(candidates[at], needed);
    close_gaps(candidates, payload);
    std::erase_if(candidates, has_no_frames);
  }
  std::vector<RunPacket> packets;
  for (const Candidate& candidate : candidates) packets.push_back(candidate.packet);
  return packets;
}

}  // namespace torchvid
