// Seeded chance, and random edits of bytes.
#pragma once

#include <algorithm>
#include <random>

#include "parse/readers.h"

namespace torchvid::driver {

// One for each thread, since a lock around it would hide races from ThreadSanitizer.
inline thread_local std::mt19937_64 generator{std::random_device()()};

inline size_t below(size_t limit) { return generator() % limit; }

inline void mutate(Buffer& bytes) {
  constexpr uint8_t kExtremes[] = {0, 1, 3, 0x7f, 0x80, 0xff};
  if (bytes.empty()) return bytes.push_back(generator());
  const size_t at = below(below(2) ? bytes.size() : std::min<size_t>(bytes.size(), 96));  // headers come first
  const size_t count = std::min(1 + below(8), bytes.size() - at);
  const auto place = bytes.begin() + at;
  switch (below(8)) {
    case 0:
      return bytes.resize(at);
    case 1:
      return void(bytes.erase(place, place + count));
    case 2:
      return void(bytes.insert(place, {0, 0, 1, uint8_t(generator())}));
    case 3:
    case 4:
      return void(std::fill_n(place, count, kExtremes[below(std::size(kExtremes))]));
    case 5:
      return void(*place = generator());
    default:
      *place ^= 1 << below(8);
  }
}

}  // namespace torchvid::driver
