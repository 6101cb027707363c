// Splits the packets of AV1 into open bitstream units (OBUs). AV1 specification, 5.3.
#pragma once

#include "parse/readers.h"

namespace torchvid {

struct Obu {
  enum Type {
    kSequenceHeader = 1,
    kTemporalDelimiter = 2,
    kFrameHeader = 3,
    kTileGroup = 4,
    kMetadata = 5,
    kFrame = 6,  // a frame header and a tile group
    kRedundantFrameHeader = 7,
    kPadding = 15,
  };

  int type;
  int temporal_layer, spatial_layer;
  bool sets_reserved_bits;
  Bytes body;
};

// Visits each unit. Returns false, and stops, at one that does not fit the packet or cannot be a unit.
template <typename Visit>
bool for_each_obu(Bytes packet, Visit visit) {
  ByteReader reader(packet);
  while (!reader.rest().empty()) {
    const int header = reader.big_endian(1), extension = reader.big_endian(header >> 2 & 1);
    const Bytes body = reader.take(header >> 1 & 1 ? reader.leb128() : reader.rest().size());
    if (header == 0 || header >> 7 || !reader.ok()) return false;
    visit(Obu{header >> 3, extension >> 5, extension >> 3 & 3, header & 1 || extension & 7, body});
  }
  return true;
}

}  // namespace torchvid
