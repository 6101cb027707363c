// Bounds-checked readers for untrusted bytes. Reading past the end gives zeros and clears ok(), so a parser checks
// once, after its last field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace torchvid {

using Bytes = std::span<const uint8_t>;
using Buffer = std::vector<uint8_t>;

inline void append(Buffer& buffer, Bytes bytes) { buffer.insert(buffer.end(), bytes.begin(), bytes.end()); }

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : rest_(bytes) {}

  Bytes take(uint64_t count) {
    if (count > rest_.size()) {
      ok_ = false;
      return rest_ = {};
    }
    const Bytes taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  uint64_t big_endian(size_t width) {
    uint64_t value = 0;
    for (const uint8_t byte : take(width)) value = value << 8 | byte;
    return value;
  }

  uint64_t little_endian(size_t width) {
    uint64_t value = 0;
    for (int shift = 0; const uint64_t byte : take(width)) value |= byte << shift, shift += 8;
    return value;
  }

  uint64_t leb128() {
    uint64_t value = 0;
    for (int shift = 0; shift < 56; shift += 7) {
      const uint64_t byte = big_endian(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  Bytes rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

class BitReader {
 public:
  enum Escaping { kPlain, kNalUnit };

  BitReader(Bytes bytes, Escaping escaping) : bytes_(bytes), escaping_(escaping) {}

  bool flag() {
    if (bits_left_ == 0) load_byte();
    return byte_ >> --bits_left_ & 1;
  }

  // At most 32.
  [[nodiscard]] uint32_t bits(uint32_t count) {
    uint32_t value = 0;
    while (count-- > 0) value = value << 1 | flag();
    return value;
  }

  void skip(uint32_t count) {
    while (count-- > 0) flag();
  }

  // An Exp-Golomb code. A value above `limit` is an error, which keeps loops over it short.
  uint32_t golomb(uint32_t limit = UINT32_MAX) {
    uint32_t zeros = 0;
    while (!flag() && zeros < 32) ++zeros;
    const uint64_t value = (uint64_t{1} << zeros) - 1 + bits(zeros);
    if (value > limit) ok_ = false;
    return ok_ ? value : 0;
  }

  int64_t signed_golomb() {
    const int64_t code = golomb();
    return code % 2 ? (code + 1) / 2 : -code / 2;
  }

  void skip_golombs(uint32_t count) {
    while (count-- > 0) golomb();
  }

  // Only between bytes.
  void skip_bytes(uint32_t count) {
    while (count-- > 0 && ok_) load_byte();
    bits_left_ = 0;
  }

  bool ok() const { return ok_; }

 private:
  void load_byte() {
    const bool is_escape = escaping_ == kNalUnit && zeros_ >= 2 && next_ < bytes_.size() && bytes_[next_] == 3;
    if (is_escape) ++next_, zeros_ = 0;
    if (next_ >= bytes_.size()) ok_ = false;
    byte_ = ok_ ? bytes_[next_++] : 0;
    zeros_ = byte_ == 0 ? zeros_ + 1 : 0;
    bits_left_ = 8;
  }

  Bytes bytes_;
  Escaping escaping_;
  size_t next_ = 0;
  int zeros_ = 0;
  int bits_left_ = 0;
  uint8_t byte_ = 0;
  bool ok_ = true;
};

}  // namespace torchvid
