// Reads AV1's headers, and keeps of them only the references and what decides where later fields lie.
#pragma once

#include <array>

#include "parse/av1_obus.h"
#include "parse/coded_frames.h"
#include "parse/tile_syntax.h"

namespace torchvid::av1 {

// Each `_bits` is the width of a field of the frame header, and is zero if that field is absent.
struct Sequence {
  enum Choice { kOff, kOn, kEachFrame };

  bool is_reduced = false;  // a still picture with short headers
  bool has_layers = false;  // a decoder may be meant to skip some of its units
  int presentation_time_bits = 0, removal_time_bits = 0;
  std::vector<uint32_t> timed_layers;  // operating_point_idc of each point that has a decoder model
  int width_bits = 0, height_bits = 0;
  FrameSize largest;
  int frame_id_bits = 0, frame_id_delta_bits = 0, order_hint_bits = 0;
  int superblock_size = 64;
  Choice screen_content = kEachFrame, integer_motion = kEachFrame;
  bool has_warped_motion = false, has_reference_motion = false, has_superres = false, has_cdef = false;
  bool has_restoration = false, has_film_grain = false;
  bool has_chroma = true, is_420 = true, has_separate_chroma_deltas = false;
};

// What a reference slot remembers of a frame.
struct Frame {
  FrameSize size;  // after super-resolution
  bool is_key = false, is_showable = false;
  int order_hint = 0;
  std::array<int16_t, 8> quantizer_deltas = {};  // of each segment
};

using Slots = std::array<Frame, 8>;

struct Tiling {
  int count = 0;  // zero if the header only shows an earlier frame
  int index_bits = 0, size_bytes = 0;
};

struct FrameHeader {
  bool is_shown = false;
  bool is_entry = false;  // a key frame that is shown at once
  SlotMask reads = 0, writes = 0;
  Tiling tiling;
};

// Both stop before the trailing bits. Their results hold only if `bits` is still ok().
Sequence read_sequence_header(HeaderReader& bits);
FrameHeader read_frame_header(HeaderReader& bits, const Obu& obu, const Sequence& sequence, Slots& slots);

}  // namespace torchvid::av1
