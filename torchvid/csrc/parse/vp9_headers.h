// The fields of a VP9 frame's header that describe its format. Syntax: VP9 specification, 6.2 and 6.2.2.
#pragma once

#include "parse/tile_syntax.h"

namespace torchvid::vp9 {

inline constexpr uint32_t kFrameMarker = 2;  // the first two bits of every frame

// A frame may refer only to frames with the same sampling.
struct Sampling {
  uint32_t profile = 0;
  bool has_12_bits = false;
  uint32_t subsampling = 3;  // a bit for each axis

  bool operator==(const Sampling&) const = default;
};

struct ColourConfiguration {
  Sampling sampling;
  uint32_t colour_space;
  bool is_full_range;
};

inline uint32_t read_profile(HeaderReader& bits) {
  uint32_t profile = bits.flag();  // the low bit comes first
  profile += 2 * bits.flag();
  if (profile == 3) bits.require(!bits.flag());
  return profile;
}

inline ColourConfiguration read_colour(HeaderReader& bits, uint32_t profile) {
  constexpr uint32_t kRgb = 7;
  Sampling sampling = {.profile = profile, .has_12_bits = profile >= 2 && bits.flag()};
  const uint32_t colour_space = bits.bits(3);
  const bool is_rgb = colour_space == kRgb, states_subsampling = profile & 1;
  const bool is_full_range = is_rgb || bits.flag();
  if (states_subsampling) {
    sampling.subsampling = is_rgb ? 0 : bits.bits(2);
    bits.require(!bits.flag() && sampling.subsampling != Sampling().subsampling);
  }
  bits.require(states_subsampling || !is_rgb);
  return {sampling, colour_space, is_full_range};
}

}  // namespace torchvid::vp9
