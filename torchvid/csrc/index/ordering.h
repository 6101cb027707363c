// Which packets of a surveyed stream show pictures, and in what order: from the bitstream, or else by decoding.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "index/survey.h"
#include "index/trials.h"

namespace torchvid {

inline constexpr int64_t kLongestReordering = 16;

struct Ordering {
  Numbers shown;  // the packets that give pictures, in showing order
  Numbers entries;
  bool is_irregular = false;
  std::vector<Range> doubtful = {};  // stretches of `shown` that damage has spoilt or left without a sure order
};

// Decodes that many of the stream's first packets.
using Trial = std::function<std::vector<Outcome>(int64_t count)>;

// Reads the order from the packets' headers where they settle it, and otherwise calls `trial`.
Ordering find_order(const Survey& survey, int64_t leading_packets, const Trial& trial);

// The positions 0 to `count` - 1, in the order of their keys.
template <typename Key>
Numbers sorted_positions(size_t count, Key key) {
  Numbers positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  if (!std::ranges::is_sorted(positions, {}, key)) std::ranges::stable_sort(positions, {}, key);
  return positions;
}

// The most places by which sorting would move a value.
template <typename Value>
int64_t longest_move(const std::vector<Value>& values) {
  int64_t longest = 0, place = 0;
  for (const int64_t from : sorted_positions(values.size(), [&](int64_t at) { return values[at]; })) {
    longest = std::max(longest, std::abs(from - place++));
  }
  return longest;
}

}  // namespace torchvid
