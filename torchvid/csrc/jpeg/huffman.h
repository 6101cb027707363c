// JPEG's entropy code (ITU-T T.81, annexes C and F.2.2), which takes most of the time that a picture does.
//
// Each code can be found only once the one before is known, so the speed is set by the length of that chain. One
// lookup here gives up to two coefficients, values and all.
#pragma once

#include <array>
#include <cstring>

#include "parse/readers.h"

namespace torchvid::jpeg {

// Reads bytes that have lost their stuffing. It checks no bounds: whoever reads a block needs kBlockBytes ahead.
class Bits {
 public:
  static constexpr size_t kBlockBytes = 64 * 4 + 16;

  explicit Bits(const uint8_t* start) : next_(start) { refill(); }

  // Leaves at least 56 bits.
  void refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof(word));
    held_ |= __builtin_bswap64(word) >> count_;
    next_ += (63 - count_) >> 3, count_ |= 56;
  }

  uint64_t peek(unsigned count) const { return held_ >> (64 - count); }
  void skip(unsigned count) { held_ <<= count, count_ -= count; }

  // A coefficient of so many bits, which may be none.
  int take_value(unsigned size) {
    const int value = value_of(held_ >> 1 >> (63 - size), size);
    return skip(size), value;
  }

  // Just after the last byte of which any bit has been taken.
  const uint8_t* position() const { return next_ - count_ / 8; }

  // The lower half of the codes stands for the negative values.
  static int value_of(int code, unsigned size) { return code - (((2 * code >> size) - 1) & ((1 << size) - 1)); }

 private:
  const uint8_t* next_;
  uint64_t held_ = 0;  // the next bit is the highest
  uint64_t count_ = 0;
};

class HuffmanTable {
 public:
  static constexpr unsigned kLookupBits = 11;
  // A step is how far a symbol moves along the zigzag. These two lead outside the block from anywhere within it.
  static constexpr uint8_t kTooLong = 64, kEndOfBlock = 128;

  // The one or two whole symbols that some bits start with. If there is one, it is both the first and the last.
  struct alignas(8) Pair {
    uint8_t length, first_step, both_steps;
    int16_t first_value, last_value;
  };

  // `definition` is 16 counts and then the symbols. Returns whether they make a code. Repeating the last one is free.
  bool define(Bytes definition, bool is_ac);

  // The next symbol, or -1 if the bits are no code.
  int take_symbol(Bits& bits) const {
    const Code code = codes_[bits.peek(kLookupBits)];
    if (code.length) [[likely]]
      return bits.skip(code.length), code.symbol;
    for (unsigned length = kLookupBits + 1; length <= kLongestCode; ++length) {
      const int value = bits.peek(length);
      if (value < ends_[length]) return bits.skip(length), definition_[value + offsets_[length]];
    }
    return -1;
  }

  const Pair& pair_at(const Bits& bits) const { return pairs_[bits.peek(kLookupBits)]; }

  static unsigned step_of(uint8_t symbol) { return symbol ? (symbol >> 4) + 1 : kEndOfBlock; }

 private:
  static constexpr unsigned kLongestCode = 16;

  struct Code {
    uint8_t length, symbol;
  };

  Pair single_at(unsigned index) const;

  Buffer definition_;
  std::array<int, kLongestCode + 1> ends_, offsets_;  // by length: the first code too large, and where the symbols are
  std::array<Code, 1 << kLookupBits> codes_;
  std::array<Pair, 1 << kLookupBits> pairs_;
};

// Where each place along the zigzag lies in a block. Those beyond its end share a spare one.
inline constexpr auto kZigzag = [] {
  std::array<uint8_t, 256> places{};
  places.fill(64);
  for (int at = 0, diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) places[at++] = 8 * row + column;
    }
  }
  return places;
}();

// Fills in a block of 64 zeros and a spare, and returns whether its codes were in order. `level` is the last block's
// first coefficient.
inline bool read_block(Bits& bits, const HuffmanTable& dc, const HuffmanTable& ac, int16_t& level, int32_t* block) {
  constexpr unsigned kLast = 63, kLargestDcSize = 11, kEnded = HuffmanTable::kEndOfBlock;
  bits.refill();
  const unsigned size = dc.take_symbol(bits);
  if (size > kLargestDcSize) return false;
  block[0] = level += bits.take_value(size);
  size_t at = 0;
  do {
    const HuffmanTable::Pair& pair = ac.pair_at(bits);
    bits.refill();
    // A block that reaches its last place has no code for its end, so a second symbol would be the next block's.
    if (const size_t first = at + pair.first_step; first - kLast >= kEnded - kLast) [[likely]] {
      bits.skip(pair.length), at += pair.both_steps;
      const int32_t first_value = pair.first_value, last_value = pair.last_value;
      block[kZigzag[first]] = first_value, block[kZigzag[at]] = last_value;
    } else {
      const int symbol = ac.take_symbol(bits);
      if (symbol < 0) return false;
      at += HuffmanTable::step_of(symbol);
      block[kZigzag[at]] = bits.take_value(symbol & 15);
    }
  } while (at < kLast);
  return at == kLast || at >= kEnded;
}

}  // namespace torchvid::jpeg
