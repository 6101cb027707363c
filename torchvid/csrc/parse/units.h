// Splits packets into units: the NAL units of H.264 and HEVC, or what lies between start codes in MPEG-4 part 2.
#pragma once

#include <algorithm>

#include "parse/readers.h"

namespace torchvid {

inline constexpr uint8_t kStartCode[] = {0, 0, 1};

inline void append_unit(Buffer& buffer, Bytes unit) {
  append(buffer, kStartCode);
  append(buffer, unit);
}

// The position of the first `0 0 last`, or the size if there is none.
inline size_t find_zeros_then(Bytes bytes, uint8_t last) {
  const auto mismatch = [&](size_t at) -> uint8_t { return bytes[at] | bytes[at + 1] | (bytes[at + 2] ^ last); };
  // A block is searched without a branch, so that the compiler uses vectors. Lone zeros are too common for memchr.
  constexpr size_t kBlock = 128;
  size_t at = 0;
  for (; at + kBlock + 2 <= bytes.size(); at += kBlock) {
    uint8_t least = UINT8_MAX;
    for (size_t i = 0; i < kBlock; ++i) least = std::min(least, mismatch(at + i));
    if (least == 0) break;
  }
  for (; at + 3 <= bytes.size(); ++at) {
    if (mismatch(at) == 0) return at;
  }
  return bytes.size();
}

// Visits each unit. `length_size` is the width of the length before each one, or 0 for start codes.
// Returns false if the lengths do not fit the packet.
template <typename Visit>
bool for_each_unit(Bytes packet, size_t length_size, Visit visit) {
  if (length_size == 0) {
    for (size_t at = find_zeros_then(packet, 1); at < packet.size();) {
      packet = packet.subspan(at + std::size(kStartCode));
      at = find_zeros_then(packet, 1);
      if (at > 0) visit(packet.first(at));
    }
    return true;
  }
  ByteReader reader(packet);
  while (reader.rest().size() > length_size) {
    const Bytes unit = reader.take(reader.big_endian(length_size));
    if (!unit.empty()) visit(unit);
  }
  return reader.ok();
}

inline Bytes without_trailing_zeros(Bytes unit) {
  while (!unit.empty() && unit.back() == 0) unit = unit.first(unit.size() - 1);
  return unit;
}

}  // namespace torchvid
