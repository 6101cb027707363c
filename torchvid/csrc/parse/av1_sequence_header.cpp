// Syntax: AV1 specification, 5.5.
#include "parse/av1_headers.h"

namespace torchvid::av1 {
namespace {

// Returns the width of a decoder model's delays, or zero if there is no model.
int read_timing(HeaderReader& bits, Sequence& sequence) {
  bits.skip(64);  // the length of a tick
  const bool has_constant_rate = bits.flag();
  if (has_constant_rate) {
    int zeros = 0;
    while (zeros < 32 && !bits.flag()) ++zeros;
    bits.skip(zeros);  // ticks a picture
  }
  if (!bits.flag()) return 0;
  const int delay_bits = bits.bits(5) + 1;
  bits.skip(32);  // the length of a decoding tick
  sequence.removal_time_bits = bits.bits(5) + 1;
  const int presentation_time_bits = bits.bits(5) + 1;
  if (!has_constant_rate) sequence.presentation_time_bits = presentation_time_bits;
  return delay_bits;
}

void read_operating_points(HeaderReader& bits, Sequence& sequence) {
  const int delay_bits = bits.flag() ? read_timing(bits, sequence) : 0;
  const bool has_display_delays = bits.flag();
  for (int points = bits.bits(5) + 1; points > 0; --points) {
    const uint32_t layers = bits.bits(12), level = bits.bits(5);
    sequence.has_layers |= layers != 0;
    if (level > 7) bits.flag();  // tier
    if (delay_bits > 0 && bits.flag()) {
      bits.skip(2 * delay_bits + 1);
      sequence.timed_layers.push_back(layers);
    }
    if (has_display_delays) bits.optional_bits(4);
  }
}

void read_inter_tools(HeaderReader& bits, Sequence& sequence) {
  const auto read_choice = [&] { return bits.flag() ? Sequence::kEachFrame : Sequence::Choice(bits.flag()); };
  bits.skip(2);  // inter-intra and masked compounds
  sequence.has_warped_motion = bits.flag();
  bits.flag();  // dual filter
  const bool has_order_hints = bits.flag();
  if (has_order_hints) sequence.has_reference_motion = bits.bits(2) & 1;  // after distance weights
  sequence.screen_content = read_choice();
  if (sequence.screen_content != Sequence::kOff) sequence.integer_motion = read_choice();
  if (has_order_hints) sequence.order_hint_bits = bits.bits(3) + 1;
}

void read_colour(HeaderReader& bits, uint32_t profile, Sequence& sequence) {
  constexpr uint32_t kSrgb = 0x010d00;  // primaries, transfer and matrix
  const bool is_deep = bits.flag(), has_12_bits = profile == 2 && is_deep && bits.flag();
  sequence.has_chroma = profile == 1 || !bits.flag();
  const bool is_srgb = bits.optional_bits(24) == kSrgb && sequence.has_chroma;
  if (!is_srgb) bits.flag();  // range
  if (!sequence.has_chroma) return;
  sequence.is_420 = !is_srgb && (has_12_bits ? bits.flag() && bits.flag() : profile == 0);
  if (sequence.is_420) bits.skip(2);  // chroma position
  sequence.has_separate_chroma_deltas = bits.flag();
}

}  // namespace

Sequence read_sequence_header(HeaderReader& bits) {
  Sequence sequence;
  const uint32_t profile = bits.bits(3);
  const bool is_still = bits.flag();
  sequence.is_reduced = bits.flag();
  bits.require(profile <= 2 && (is_still || !sequence.is_reduced));
  if (sequence.is_reduced) {
    bits.skip(5);  // level
  } else {
    read_operating_points(bits, sequence);
  }
  sequence.width_bits = bits.bits(4) + 1;
  sequence.height_bits = bits.bits(4) + 1;
  sequence.largest = {int(bits.bits(sequence.width_bits)) + 1, int(bits.bits(sequence.height_bits)) + 1};
  if (!sequence.is_reduced && bits.flag()) {
    sequence.frame_id_delta_bits = bits.bits(4) + 2;
    sequence.frame_id_bits = sequence.frame_id_delta_bits + bits.bits(3) + 1;
  }
  sequence.superblock_size = bits.flag() ? 128 : 64;
  bits.skip(2);  // intra filters
  if (!sequence.is_reduced) read_inter_tools(bits, sequence);
  sequence.has_superres = bits.flag();
  sequence.has_cdef = bits.flag();
  sequence.has_restoration = bits.flag();
  read_colour(bits, profile, sequence);
  sequence.has_film_grain = bits.flag();
  return sequence;
}

}  // namespace torchvid::av1
