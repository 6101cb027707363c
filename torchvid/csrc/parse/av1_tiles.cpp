// Syntax: AV1 specification, 5.3, 5.10 and 5.11.1. The order of units: 7.5.
#include <optional>

#include "parse/av1_headers.h"
#include "parse/tiles.h"

namespace torchvid::av1 {
namespace {

// A header that fills its unit ends with a one, and then zeros.
bool has_trailing_bits(HeaderReader& bits) { return bits.flag() && is_all_zeros(bits.finish()) && bits.ok(); }

// So does a tile, though only decoding finds the place.
bool is_symbol_coded(Bytes tile) { return !is_all_zeros(tile) && !has_filler(tile); }

class Av1TileChecker : public TileChecker {
 public:
  explicit Av1TileChecker(Bytes headers) {
    for_each_obu(headers, [&](const Obu& obu) {
      if (obu.type == Obu::kSequenceHeader) take_sequence_header(obu);
    });
  }

  bool is_plausible(Bytes packet) override {
    tiling_ = {}, next_tile_ = 0, shows_frame_ = false;
    bool plausible = true;
    const bool fits = for_each_obu(packet, [&](const Obu& obu) { plausible = plausible && take(obu); });
    return fits && plausible && shows_frame_ && !awaits_tiles();
  }

 private:
  bool awaits_tiles() const { return next_tile_ < tiling_.count; }

  // This and the functions below return whether the unit is plausible.
  bool take(const Obu& obu) {
    if (obu.sets_reserved_bits) return false;
    switch (obu.type) {
      case Obu::kSequenceHeader:
        return take_sequence_header(obu);
      case Obu::kTemporalDelimiter:
        return obu.body.empty();
      case Obu::kFrameHeader:
      case Obu::kFrame:
        return take_frame(obu);
      case Obu::kRedundantFrameHeader:
        return awaits_tiles();
      case Obu::kTileGroup:
        return take_tile_group(obu.body);
      default:
        return obu.type == Obu::kMetadata || obu.type == Obu::kPadding;
    }
  }

  bool take_sequence_header(const Obu& obu) {
    HeaderReader bits(obu.body);
    sequence_ = read_sequence_header(bits);
    if (!has_trailing_bits(bits)) sequence_.reset();
    return sequence_.has_value();
  }

  bool take_frame(const Obu& obu) {
    if (!sequence_ || awaits_tiles()) return false;
    HeaderReader bits(obu.body);
    const FrameHeader header = read_frame_header(bits, obu, *sequence_, slots_);
    tiling_ = header.tiling, next_tile_ = 0;
    shows_frame_ |= header.is_shown;
    return obu.type == Obu::kFrame ? take_tile_group(bits.finish()) : has_trailing_bits(bits);
  }

  bool take_tile_group(Bytes group) {
    HeaderReader bits(group);
    int last = tiling_.count - 1;
    if (tiling_.count > 1 && bits.flag()) {
      bits.require(int(bits.bits(tiling_.index_bits)) == next_tile_);
      last = bits.bits(tiling_.index_bits);
    } else {
      bits.require(next_tile_ == 0);
    }
    bits.require(next_tile_ <= last && last < tiling_.count);
    ByteReader data(bits.finish());
    for (; next_tile_ < last; ++next_tile_) {
      if (!is_symbol_coded(data.take(data.little_endian(tiling_.size_bytes) + 1))) return false;
    }
    ++next_tile_;
    return is_symbol_coded(data.rest());
  }

  std::optional<Sequence> sequence_;
  Slots slots_;
  Tiling tiling_;  // of the packet's latest frame
  int next_tile_ = 0;
  bool shows_frame_ = false;
};

}  // namespace
}  // namespace torchvid::av1

namespace torchvid {

std::unique_ptr<TileChecker> make_av1_tile_checker(Bytes headers) {
  return std::make_unique<av1::Av1TileChecker>(headers);
}

}  // namespace torchvid
