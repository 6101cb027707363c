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

// Visits what lies before the first start code, between them, and after the last.
template <typename Visit>
void split_at_start_codes(Bytes bytes, Visit& visit) {
  while (true) {
    const size_t at = find_zeros_then(bytes, 1);
    const bool is_long_code = at == 1 && bytes[0] == 0;
    if (at > 0 && !is_long_code) visit(bytes.first(at));
    if (at == bytes.size()) return;
    bytes = bytes.subspan(at + std::size(kStartCode));
  }
}

// Visits each unit. `length_size` is the width of the length before each one, or 0 for start codes. Some phones write
// one length over several units with start codes. Returns false if the lengths do not fit the packet, of whose last
// unit it then visits as much as there is.
template <typename Visit>
bool for_each_unit(Bytes packet, size_t length_size, Visit visit) {
  if (length_size == 0) return split_at_start_codes(packet.subspan(find_zeros_then(packet, 1)), visit), true;
  ByteReader reader(packet);
  while (reader.rest().size() > length_size) {
    const uint64_t length = reader.big_endian(length_size);
    const Bytes rest = reader.rest(), unit = reader.take(length);
    split_at_start_codes(reader.ok() ? unit : rest, visit);
  }
  return reader.ok();
}

inline Bytes without_trailing_zeros(Bytes unit) {
  while (!unit.empty() && unit.back() == 0) unit = unit.first(unit.size() - 1);
  return unit;
}

}  // namespace torchvid
