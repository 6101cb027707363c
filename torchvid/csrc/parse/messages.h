// What H.264 and HEVC say about their pictures outside the parameter sets.
#pragma once

#include <array>
#include <optional>

#include "parse/readers.h"

namespace torchvid {

// The 2x2 part of a display matrix (a, b, c, d), which takes (x, y) to (ax + cy, bx + dy).
using Turn = std::array<int64_t, 4>;

struct Messages {
  void add(const Messages& later) {
    if (later.transfer) transfer = later.transfer;
    if (later.turn) turn = later.turn;
  }

  // H.264: decoding can start here, and gives exact pictures at once. A recovery point that promises them only some
  // frames later, as with intra refresh, does not count: x264 sets exact_match_flag on all of those, yet after some the
  // pixels stay a few levels off, and no header tells which.
  bool recovers = false;
  std::optional<int64_t> transfer;  // overrides the parameter set's, which is a fallback for older players
  std::optional<Turn> turn;
};

// Adds what an SEI unit says. Both functions take a unit without its NAL header.
void read_messages(Bytes body, Messages& messages);

// Whether a unit of Dolby Vision's metadata says that the pictures are IPT, as in profile 5, and not YCbCr.
bool announces_ipt(Bytes body);

}  // namespace torchvid
