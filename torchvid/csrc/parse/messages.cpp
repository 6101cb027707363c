// Syntax: ITU-T H.264 D.1 and ITU-T H.265 D.2.
#include "parse/messages.h"

#include "codec.h"

namespace torchvid {
namespace {

uint32_t read_extended_byte(BitReader& bits) {
  uint32_t sum = 0, byte = 0;
  do sum += byte = bits.bits(8);
  while (byte == 255);
  return sum;
}

// The picture is flipped first, and then turned anticlockwise, here by the nearest quarter turn.
std::optional<Turn> read_turn(BitReader& bits) {
  constexpr int64_t kCosines[] = {1, 0, -1, 0}, kQuarter = 1 << 14;
  if (bits.flag()) return std::nullopt;  // cancels an earlier message
  const int64_t across = bits.flag() ? -1 : 1, down = bits.flag() ? -1 : 1;
  const int64_t quarters = (bits.bits(16) + kQuarter / 2) / kQuarter;
  const int64_t cosine = kCosines[quarters % 4], sine = kCosines[(quarters + 3) % 4];
  return Turn{across * cosine, across * -sine, down * sine, down * cosine};
}

}  // namespace

void read_messages(Bytes body, Messages& messages) {
  constexpr uint32_t kRecoveryPoint = 6, kDisplayOrientation = 47, kAlternativeTransfer = 147;
  constexpr uint32_t kLastTransfer = 18;
  BitReader bits(body, BitReader::kNalUnit);
  while (true) {
    const uint32_t type = read_extended_byte(bits), size = read_extended_byte(bits);
    BitReader payload = bits;
    bits.skip_bytes(size);
    if (!bits.ok()) return;
    // `payload` does not end with the message, so the size must cover the fields that are read.
    if (type == kRecoveryPoint && size >= 1) messages.recovers = payload.golomb() == 0 && payload.flag();
    if (type == kDisplayOrientation) messages.turn = size >= 3 ? read_turn(payload) : std::nullopt;
    if (type == kAlternativeTransfer && size >= 1) {
      const uint32_t code = payload.bits(8);
      if (code > 0 && code != kUnspecifiedColour && code <= kLastTransfer) messages.transfer = code;
    }
  }
}

// FFmpeg tells the profile from the same two fields, in dovi_rpu.c.
bool announces_ipt(Bytes body) {
  constexpr uint32_t kPrefix = 25, kKnownType = 2, kFixedPoint = 0;
  BitReader bits(body, BitReader::kNalUnit);
  if (bits.bits(8) != kPrefix || bits.bits(6) != kKnownType) return false;
  bits.skip(11);  // format
  const uint32_t profile = bits.bits(4);
  bits.skip(4);  // level
  if (profile != 0 || !bits.flag()) return false;
  bits.flag();  // chroma filter
  if (bits.bits(2) == kFixedPoint) bits.golomb();
  bits.skip(2);  // normalisation
  const bool is_full_range = bits.flag();
  return is_full_range && bits.ok();
}

}  // namespace torchvid
