// What each coded frame takes from a decoder's reference slots and puts into them, which tells what can be left out.
#pragma once

#include <cstdint>
#include <vector>

#include "packets.h"

namespace torchvid {

using SlotMask = uint32_t;  // a bit for each slot

struct CodedFrame {
  Span bytes = {};  // within its packet, in the form that engines take
  SlotMask reads = 0, writes = 0;
  bool is_pinned = false;  // it changes more than the slots, so a decoder must see it
};

// The frames of one packet in decoding order, of which the last is the one that it shows. An AV1 header that shows an
// earlier frame counts as a frame. Empty where the slots are not known for certain to tell everything.
using CodedFrames = std::vector<CodedFrame>;

}  // namespace torchvid
