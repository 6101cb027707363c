// Syntax: ITU-T H.264 7.3.2 and E.1; ITU-T H.265 7.3.2 to 7.3.7 and E.2.
#include "parse/parameter_sets.h"

#include <algorithm>
#include <array>

namespace torchvid {
namespace {

constexpr uint32_t kMaxSide = 1 << 20;

void crop(BitReader& bits, SequenceFormat& format) {
  if (!bits.flag()) return;
  const int64_t unit_x = format.chroma_format == 1 || format.chroma_format == 2 ? 2 : 1;
  const int64_t unit_y = (format.chroma_format == 1 ? 2 : 1) * (1 + format.may_code_fields);
  const int64_t left = bits.golomb(kMaxSide), right = bits.golomb(kMaxSide);
  const int64_t top = bits.golomb(kMaxSide), bottom = bits.golomb(kMaxSide);
  const int64_t width = format.width - (left + right) * unit_x, height = format.height - (top + bottom) * unit_y;
  if (width <= 0 || height <= 0) return;
  format.is_cropped = left + right + top + bottom > 0;
  format.width = width;
  format.height = height;
}

// The part of the usability information that both codecs share.
void read_signal_description(BitReader& bits, SequenceFormat& format) {
  constexpr uint32_t kExplicitAspect = 255;
  constexpr int kAspects[][2] = {{0, 0},   {1, 1},    {12, 11}, {10, 11}, {16, 11}, {40, 33},
                                 {24, 11}, {20, 11},  {32, 11}, {80, 33}, {18, 11}, {15, 11},
                                 {64, 33}, {160, 99}, {4, 3},   {3, 2},   {2, 1}};
  if (bits.flag()) {
    const uint32_t code = bits.bits(8);
    const auto& listed = kAspects[code < std::size(kAspects) ? code : 0];
    format.pixel_width = code == kExplicitAspect ? bits.bits(16) : listed[0];
    format.pixel_height = code == kExplicitAspect ? bits.bits(16) : listed[1];
  }
  if (bits.flag()) bits.flag();  // overscan
  if (bits.flag()) {
    bits.skip(3);  // video_format
    format.full_range = bits.flag();
    if (bits.flag()) {
      format.primaries = bits.bits(8);
      format.transfer = bits.bits(8);
      format.matrix = bits.bits(8);
    }
  }
  if (bits.flag()) {
    format.chroma_location = std::min(bits.golomb(), 5u);
    bits.golomb();  // the same for bottom fields
  }
}

void skip_h264_scaling_lists(BitReader& bits, int count) {
  for (int list = 0; list < count; ++list) {
    if (!bits.flag()) continue;
    int64_t scale = 8;
    for (int i = 0; i < (list < 6 ? 16 : 64) && scale != 0; ++i) scale = (scale + bits.signed_golomb()) & 255;
  }
}

bool skip_h264_buffering_model(BitReader& bits) {
  if (!bits.flag()) return false;
  const uint32_t schedules = bits.golomb(31) + 1;
  bits.skip(8);
  for (uint32_t i = 0; i < schedules; ++i) bits.skip_golombs(2), bits.flag();
  bits.skip(20);
  return true;
}

// Takes a copy of the reader: encoders cut this last part short, and the set is good without it.
bool h264_rules_out_reordering(BitReader bits) {
  if (bits.flag()) bits.skip(65);  // timing
  const bool has_nal_model = skip_h264_buffering_model(bits);
  if (skip_h264_buffering_model(bits) || has_nal_model) bits.flag();
  bits.flag();  // pic_struct_present_flag
  if (!bits.flag()) return false;
  bits.flag();
  bits.skip_golombs(4);
  return bits.golomb() == 0 && bits.ok();
}

void read_h264_order(BitReader& bits, SequenceSet& set) {
  set.frame_number_bits = bits.golomb(12) + 4;
  const uint32_t type = bits.golomb(2);
  if (type == 0) {
    set.order_bits = bits.golomb(12) + 4;
  } else if (type == 1) {
    set.order = SequenceSet::Order::kOther;
    set.has_order_deltas = !bits.flag();
    bits.skip_golombs(2);
    bits.skip_golombs(bits.golomb(255));
  } else {
    set.order = SequenceSet::Order::kAsDecoded;
    set.format.may_reorder = false;
  }
}

void read_h264_sequence(BitReader& bits, SequenceSet& set) {
  constexpr std::array kProfilesWithChromaFormat = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 144, 244};
  SequenceFormat& format = set.format;
  format.profile = bits.bits(8);
  bits.skip(16);  // constraints, level
  set.id = bits.golomb(31);
  if (std::ranges::count(kProfilesWithChromaFormat, format.profile)) {
    format.chroma_format = bits.golomb(3);
    set.separate_planes = format.chroma_format == 3 && bits.flag();
    format.depth = bits.golomb(8) + 8;
    bits.golomb(), bits.flag();  // chroma depth, transform bypass
    if (bits.flag()) skip_h264_scaling_lists(bits, format.chroma_format == 3 ? 12 : 8);
  }
  read_h264_order(bits, set);
  bits.golomb();  // reference frames
  set.allows_gaps = bits.flag();
  format.width = 16 * (bits.golomb(kMaxSide) + 1);
  format.height = 16 * (bits.golomb(kMaxSide) + 1);
  format.may_code_fields = !bits.flag();
  if (format.may_code_fields) format.height *= 2, bits.flag();
  bits.flag();  // direct_8x8_inference_flag
  crop(bits, format);
  if (!bits.flag()) return;
  read_signal_description(bits, format);
  if (h264_rules_out_reordering(bits)) format.may_reorder = false;
}

void read_hevc_profile(BitReader& bits, SequenceSet& set) {
  set.format.profile = bits.bits(8) & 31;
  bits.skip(88);
  uint32_t sub_layer_bits = 0;
  for (uint32_t layer = 0; layer < set.top_temporal_layer; ++layer) {
    if (bits.flag()) sub_layer_bits += 88;
    if (bits.flag()) sub_layer_bits += 8;
  }
  if (set.top_temporal_layer > 0) bits.skip(2 * (8 - set.top_temporal_layer));
  bits.skip(sub_layer_bits);
}

void skip_hevc_scaling_lists(BitReader& bits) {
  for (int size = 0; size < 4; ++size) {
    for (int list = 0; list < (size == 3 ? 2 : 6); ++list) {
      bits.skip_golombs(bits.flag() ? (size == 0 ? 16 : 64) + (size > 1) : 1);
    }
  }
}

void read_hevc_sequence(BitReader& bits, SequenceSet& set) {
  SequenceFormat& format = set.format;
  bits.skip(4);  // video parameter set
  set.top_temporal_layer = bits.bits(3);
  bits.flag();
  read_hevc_profile(bits, set);
  set.id = bits.golomb(15);
  format.chroma_format = bits.golomb(3);
  set.separate_planes = format.chroma_format == 3 && bits.flag();
  format.width = bits.golomb(kMaxSide);
  format.height = bits.golomb(kMaxSide);
  crop(bits, format);
  format.depth = bits.golomb(8) + 8;
  bits.golomb();  // chroma depth
  set.order_bits = bits.golomb(12) + 4;
  for (uint32_t layer = bits.flag() ? 0 : set.top_temporal_layer; layer <= set.top_temporal_layer; ++layer) {
    bits.golomb();
    format.may_reorder = bits.golomb() > 0;
    bits.golomb();
  }
  bits.skip_golombs(6);  // block sizes
  if (bits.flag() && bits.flag()) skip_hevc_scaling_lists(bits);
  bits.skip(2);
  if (bits.flag()) bits.skip(8), bits.skip_golombs(2), bits.flag();  // PCM
  for (uint32_t sets = bits.golomb(64); sets > 0; --sets) {
    set.reference_sets.push_back(read_reference_set(bits, set.reference_sets, false));
  }
  set.has_long_term_pictures = bits.flag();
  if (set.has_long_term_pictures) bits.skip(bits.golomb(32) * (set.order_bits + 1));
  bits.skip(2);
  if (bits.flag()) read_signal_description(bits, format);
}

// Takes a copy of the reader, since the set identifies itself well enough without these.
void read_h264_picture_set(BitReader bits, PictureSet& set) {
  bits.flag();  // entropy coder
  set.has_bottom_order = bits.flag(), set.has_slice_groups = bits.golomb() > 0;
  for (uint32_t& count : set.default_references) count = bits.golomb(31) + 1;
  set.has_weights[0] = bits.flag(), set.has_weights[1] = bits.bits(2) == 1;
  bits.skip_golombs(3), bits.skip(2);  // quantisers, deblocking, intra prediction
  set.has_redundant_count = bits.flag();
}

}  // namespace

ReferenceSet read_reference_set(BitReader& bits, std::span<const ReferenceSet> earlier, bool is_in_slice) {
  constexpr uint32_t kMostPictures = 16, kFurthest = 1 << 15;
  ReferenceSet set;
  if (!earlier.empty() && bits.flag()) {
    ReferenceSet model = earlier[earlier.size() - 1 - (is_in_slice ? bits.golomb(earlier.size() - 1) : 0)];
    const int64_t sign = bits.flag() ? -1 : 1, shift = sign * (bits.golomb(kFurthest) + 1);
    model.push_back({0, false});
    for (const Reference& each : model) {
      const bool is_used = bits.flag(), is_kept = is_used || bits.flag();
      if (is_kept && each.distance + shift != 0) set.push_back({each.distance + shift, is_used});
    }
    std::ranges::sort(set, {}, [](Reference each) { return std::pair(each.distance > 0, std::abs(each.distance)); });
    return set;
  }
  const uint32_t before = bits.golomb(kMostPictures), after = bits.golomb(kMostPictures);
  for (const auto& [sign, count] : {std::pair(-1, before), std::pair(1, after)}) {
    for (int64_t i = 0, distance = 0; i < count; ++i) {
      distance += sign * (int64_t{bits.golomb(kFurthest)} + 1);
      set.push_back({distance, bits.flag()});
    }
  }
  return set;
}

std::optional<SequenceSet> parse_sequence_set(Codec codec, Bytes body) {
  BitReader bits(body, BitReader::kNalUnit);
  SequenceSet set;
  (codec == Codec::kH264 ? read_h264_sequence : read_hevc_sequence)(bits, set);
  return bits.ok() && set.format.width > 0 && set.format.height > 0 ? std::optional(set) : std::nullopt;
}

std::optional<PictureSet> parse_picture_set(Codec codec, Bytes body) {
  BitReader bits(body, BitReader::kNalUnit);
  PictureSet set;
  set.id = bits.golomb(255);
  set.sequence_id = bits.golomb(31);
  if (codec == Codec::kHevc) {
    bits.flag();
    set.has_output_flag = bits.flag();
    set.extra_slice_bits = bits.bits(3);
  } else {
    read_h264_picture_set(bits, set);
  }
  return bits.ok() ? std::optional(set) : std::nullopt;
}

}  // namespace torchvid
