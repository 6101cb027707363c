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
    tiling_ = {}, next_tile_ = 0, current_ = {}, frames.clear();
    bool plausible = true;
    const bool fits = for_each_obu(packet, [&](const Obu& obu) {
      plausible = plausible && take(obu);
      if (plausible) locate(obu, obu.body.data() + obu.body.size() - packet.data());
    });
    plausible = plausible && fits && current_.shown_frames > 0 && !awaits_tiles();
    knows_slots_ = plausible && (knows_slots_ || current_.is_entry);
    if (!knows_slots_ || !may_lose_frames()) frames.clear();
    return plausible;
  }

 private:
  struct Packet {
    int shown_frames = 0;
    bool ends_with_shown_frame = false, is_entry = false, has_sequence_header = false;
    int64_t next_frame = 0;  // the offset from which units belong to the next frame
  };

  // Extends the latest frame over a unit that ends at this offset. Other units go with the frame that follows them,
  // except for a temporal delimiter, which would be out of place once packets are joined. MP4 leaves those out too.
  void locate(const Obu& obu, int64_t end) {
    const bool is_of_frame = obu.type == Obu::kFrameHeader || obu.type == Obu::kFrame || obu.type == Obu::kTileGroup;
    if (is_of_frame) frames.back().bytes.size = end - frames.back().bytes.offset;
    if (is_of_frame || (obu.type == Obu::kTemporalDelimiter && frames.empty() && !current_.has_sequence_header))
      current_.next_frame = end;
  }

  // Whether the stream stays valid without some of this packet's frames, or with hidden ones put before them. Frame ids
  // must advance in small steps (6.8.2), and a sequence header must come first in its temporal unit (7.5).
  bool may_lose_frames() const {
    return !sequence_->has_layers && sequence_->frame_id_bits == 0 && current_.shown_frames == 1 &&
           current_.ends_with_shown_frame &&
           (!current_.has_sequence_header || (current_.is_entry && frames.size() == 1));
  }

  bool awaits_tiles() const { return next_tile_ < tiling_.count; }

  // This and the functions below return whether the unit is plausible.
  bool take(const Obu& obu) {
    if (obu.sets_reserved_bits) return false;
    switch (obu.type) {
      case Obu::kSequenceHeader:
        current_.has_sequence_header = true;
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
    current_.shown_frames += header.is_shown, current_.ends_with_shown_frame = header.is_shown;
    current_.is_entry |= header.is_entry;
    frames.push_back({{current_.next_frame, 0}, header.reads, header.writes, header.is_entry});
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
  Packet current_;
  bool knows_slots_ = false;  // every packet since the last entry has been plausible
};

}  // namespace
}  // namespace torchvid::av1

namespace torchvid {

std::unique_ptr<TileChecker> make_av1_tile_checker(Bytes headers) {
  return std::make_unique<av1::Av1TileChecker>(headers);
}

}  // namespace torchvid
