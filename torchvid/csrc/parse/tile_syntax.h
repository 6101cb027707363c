// What the checks of VP8, VP9 and AV1 share.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "parse/readers.h"

namespace torchvid {

// Reads a header that other data follows. A broken rule is remembered, so a parser asks once, after its last field.
class HeaderReader {
 public:
  explicit HeaderReader(Bytes bytes) : bytes_(bytes), bits_(bytes, BitReader::kPlain) {}

  bool flag() { return ++position_, bits_.flag(); }
  [[nodiscard]] uint32_t bits(uint32_t count) { return position_ += count, bits_.bits(count); }
  void skip(uint32_t count) { position_ += count, bits_.skip(count); }

  // A field that a flag announces, or else zero.
  uint32_t optional_bits(uint32_t count) { return flag() ? bits(count) : 0; }

  // Adds one to `value` for each set bit, until a clear one or `limit`.
  int count_up(int value, int limit) {
    while (value < limit && flag()) ++value;
    return value;
  }

  void require(bool rule) { keeps_rules_ &= rule; }
  bool ok() const { return keeps_rules_ && bits_.ok(); }

  // Reads the zeros that complete the byte, and returns what follows, or nothing unless ok().
  Bytes finish() {
    require(bits(-position_ % 8) == 0);
    return ok() ? bytes_.subspan(position_ / 8) : Bytes();
  }

 private:
  Bytes bytes_;
  BitReader bits_;
  size_t position_ = 0;
  bool keeps_rules_ = true;
};

struct FrameSize {
  int width = 0, height = 0;  // zero in an empty reference slot

  // A reference may be up to twice as large, or 16 times as small.
  bool can_refer_to(FrameSize other) const {
    return other.width <= 2 * width && other.height <= 2 * height && width <= 16 * other.width &&
           height <= 16 * other.height;
  }
};

inline bool is_all_zeros(Bytes bytes) {
  return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0; });
}

// The first stretch of at least `shortest` equal bytes, or nothing.
inline Bytes find_filler(Bytes coded, size_t shortest) {
  // Such a stretch covers one of these words, so the bytes between them need not be read.
  for (size_t at = 0; at + sizeof(uint64_t) <= coded.size(); at += shortest - sizeof(uint64_t)) {
    uint64_t word;
    std::memcpy(&word, &coded[at], sizeof word);
    if (word != std::rotl(word, 8)) continue;
    size_t begin = at, end = at;
    while (begin > 0 && coded[begin - 1] == coded[at]) --begin;
    while (end < coded.size() && coded[end] == coded[at]) ++end;
    if (end - begin >= shortest) return coded.subspan(begin, end - begin);
  }
  return {};
}

// Whether the output of an arithmetic coder repeats one byte suspiciously. Intact streams, even black or static ones,
// were seen to repeat one up to 11 times. Only lossless AV1 of flat patterns with adaptation turned off reached 59.
inline bool has_filler(Bytes coded) { return !find_filler(coded, 32).empty(); }

// Whether it does so for as long as a disk's sector, which is damage even though decoders accept it. Not at the end,
// where encoders with a constant rate put their padding.
inline bool has_hole(Bytes coded) {
  const Bytes filler = find_filler(coded, 512);
  return !filler.empty() && filler.end() != coded.end();
}

}  // namespace torchvid
