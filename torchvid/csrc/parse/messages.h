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

  bool recovers = false;            // H.264: every picture shown from this one on decodes exactly
  std::optional<int64_t> transfer;  // outranks the parameter set's, which is there for receivers that lack it
  std::optional<Turn> turn;
};

// Adds what an SEI unit says. Both functions take a unit without its NAL header.
void read_messages(Bytes body, Messages& messages);

// Whether a unit of Dolby Vision's metadata says that the pictures are IPT, as in profile 5, and not YCbCr.
bool announces_ipt(Bytes body);

}  // namespace torchvid
