// Splits the packets of VP9 into frames.
#pragma once

#include "parse/readers.h"

namespace torchvid {

// Visits each frame. Returns false unless they fill the packet exactly; one that does not fit is visited as empty.
// VP9 specification, annex B: a superframe ends with the sizes of its frames.
template <typename Visit>
bool for_each_vp9_frame(Bytes packet, Visit visit) {
  const uint8_t marker = packet.empty() ? 0 : packet.back();
  const size_t frames = (marker & 7) + 1, width = (marker >> 3 & 3) + 1, index_size = 2 + frames * width;
  if (marker >> 5 != 6 || index_size > packet.size() || packet[packet.size() - index_size] != marker) {
    visit(packet);
    return true;
  }
  ByteReader data(packet.first(packet.size() - index_size)), sizes(packet.last(index_size - 1));
  for (size_t i = 0; i < frames; ++i) visit(data.take(sizes.little_endian(width)));
  return data.ok() && data.rest().empty();
}

}  // namespace torchvid
