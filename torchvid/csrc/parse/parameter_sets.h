// The fields of H.264 and HEVC parameter sets that describe a picture or locate its order count.
#pragma once

#include <optional>

#include "codec.h"
#include "parse/readers.h"

namespace torchvid {

// Colour codes are those of ITU-T H.273.
struct SequenceFormat {
  int64_t width = 0, height = 0;  // after cropping
  int64_t is_cropped = 0;
  int64_t chroma_format = 1;  // 0 to 3: grey, 4:2:0, 4:2:2, 4:4:4
  int64_t depth = 8;
  int64_t full_range = -1;  // -1 if unstated
  int64_t primaries = kUnspecifiedColour, transfer = kUnspecifiedColour, matrix = kUnspecifiedColour;
  int64_t chroma_location = 0;
  int64_t pixel_width = 0, pixel_height = 0;  // the aspect of a pixel; 0 if unstated
  int64_t profile = 0;
  int64_t may_reorder = 1;
  int64_t may_code_fields = 0;

  bool operator==(const SequenceFormat&) const = default;
};

// The pictures that an HEVC decoder must hold: earlier ones from the nearest on, and then later ones likewise.
struct Reference {
  int64_t distance;  // in order counts
  bool is_used;      // by this picture, and not only by later ones
};
using ReferenceSet = std::vector<Reference>;

struct SequenceSet {
  enum class Order { kCounted, kAsDecoded, kOther };

  uint32_t id = 0;
  SequenceFormat format;
  Order order = Order::kCounted;
  uint32_t order_bits = 4;
  bool separate_planes = false;

  // H.264
  uint32_t frame_number_bits = 4;
  bool has_order_deltas = false, allows_gaps = false;

  // HEVC
  uint32_t top_temporal_layer = 0;
  std::vector<ReferenceSet> reference_sets;
  bool has_long_term_pictures = false;
};

struct PictureSet {
  uint32_t id = 0, sequence_id = 0;

  // H.264. The arrays are for one list of references, and for the second of two.
  bool has_bottom_order = false, has_slice_groups = false, has_redundant_count = false;
  uint32_t default_references[2] = {};
  bool has_weights[2] = {};

  // HEVC
  uint32_t extra_slice_bits = 0;
  bool has_output_flag = false;
};

// A set may be predicted from one of the sequence's `earlier` ones.
ReferenceSet read_reference_set(BitReader& bits, std::span<const ReferenceSet> earlier, bool is_in_slice);

// Both take a unit without its NAL header.
std::optional<SequenceSet> parse_sequence_set(Codec codec, Bytes body);
std::optional<PictureSet> parse_picture_set(Codec codec, Bytes body);

}  // namespace torchvid
