// Frames of stored codes, for depth and masks, stated once for the CPU and for CUDA.
#pragma once

#include "kernel/arithmetic.h"

namespace torchvid {

// The sample under an output pixel's centre; of two, the later. Doubles keep both devices on the same side of a tie.
TORCHVID_INLINE int nearest_sample(const Extent& extent, int64_t length, int pixel) {
  constexpr double kRounding = 1e-7;
  const double centre = (extent.start + (pixel + 0.5) * (extent.end - extent.start) / extent.size) * length;
  return clip<int64_t>(centre + kRounding, 0, length - 1);
}

// Writes one pixel, whose code lies at `column` of `row`. A pixel of the border has no row.
template <typename Sample, typename Element>
TORCHVID_INLINE void look_up(const Picture& picture, const View& view, const Sample* row, int column, void* frame,
                             int x, int y) {
  const Element* values = reinterpret_cast<const Element*>(view.lookup.address);
  // Damage can leave bits above a sample's depth.
  const Element value = row ? values[clip<int64_t>(row[column] >> picture.padding_bits, 0, view.lookup.length - 1)] : 0;
  static_cast<Element*>(frame)[view.origin + y * view.y.stride + x * view.x.stride] = value;
}

template <typename Visit>
void with_element_type(const Lookup& lookup, Visit visit) {
  if (lookup.element_size == 1) visit(uint8_t());
  if (lookup.element_size == 2) visit(uint16_t());
  if (lookup.element_size == 4) visit(uint32_t());
  if (lookup.element_size == 8) visit(uint64_t());
}

}  // namespace torchvid
