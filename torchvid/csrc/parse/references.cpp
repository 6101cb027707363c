// Syntax: ITU-T H.264 7.3.3 and ITU-T H.265 7.3.6.
#include "parse/references.h"

#include <algorithm>
#include <bit>

namespace torchvid {
namespace {

void skip_list_modification(BitReader& bits) {
  constexpr uint32_t kEnd = 3;
  if (!bits.flag()) return;
  while (bits.golomb(kEnd) != kEnd && bits.ok()) bits.golomb();
}

void skip_weights(BitReader& bits, uint32_t references, bool has_chroma) {
  bits.skip_golombs(1 + has_chroma);
  while (references-- > 0) {
    if (bits.flag()) bits.skip_golombs(2);
    if (has_chroma && bits.flag()) bits.skip_golombs(4);
  }
}

// Whether a reference picture other than an IDR starts the counts again, which it says last in its header.
bool restarts_counts(const H264References::Slice& slice, const SequenceSet& sequence, const PictureSet& picture,
                     BitReader& bits) {
  constexpr uint32_t kListsOfType[] = {1, 2, 0, 1, 0}, kForgetAll = 5;
  constexpr uint32_t kOperands[] = {0, 1, 1, 2, 1, 0, 1};
  const bool has_bottom_order = picture.has_bottom_order && !slice.is_field;
  if (sequence.order == SequenceSet::Order::kCounted) bits.skip_golombs(has_bottom_order);
  if (sequence.has_order_deltas) bits.skip_golombs(1 + has_bottom_order);
  bits.skip_golombs(picture.has_redundant_count);
  const uint32_t lists = kListsOfType[slice.type % 5];
  if (lists == 2) bits.flag();  // direct prediction
  const bool states_counts = lists > 0 && bits.flag();
  uint32_t references = 0;
  for (uint32_t list = 0; list < lists; ++list) {
    references += states_counts ? bits.golomb(31) + 1 : picture.default_references[list];
  }
  for (uint32_t list = 0; list < lists; ++list) skip_list_modification(bits);
  if (lists > 0 && picture.has_weights[lists - 1]) {
    skip_weights(bits, references, sequence.format.chroma_format != 0 && !sequence.separate_planes);
  }
  if (bits.flag()) {
    while (const uint32_t operation = bits.golomb(6)) {
      if (operation == kForgetAll) return true;
      bits.skip_golombs(kOperands[operation]);
    }
  }
  return false;
}

}  // namespace

H264References::Findings H264References::take(const Slice& slice, const SequenceSet& sequence,
                                              const PictureSet& picture, BitReader rest) {
  const uint32_t mask = (1 << sequence.frame_number_bits) - 1;
  const bool has_gap = last_number_ && !slice.is_idr && ((slice.frame_number - *last_number_) & mask) > 1;
  last_number_ = slice.frame_number - !slice.is_reference;
  Findings findings{.follows_loss = has_gap && !sequence.allows_gaps};
  if (!slice.is_reference || slice.is_idr) return findings;
  findings.restarts_counts = restarts_counts(slice, sequence, picture, rest);
  const bool may_be_misread = !rest.ok() || picture.has_slice_groups;
  if (findings.restarts_counts || may_be_misread) forget();
  return findings;
}

HevcReferences::Findings HevcReferences::take(const Slice& slice, const SequenceSet& sequence, BitReader rest) {
  constexpr SlotMask kAnchorSlot = 1;  // stands for the order count of the last anchor
  if (held_.empty() && !slice.is_entry) return {};
  const auto& shared = sequence.reference_sets;
  ReferenceSet listed;
  if (!slice.is_idr && !rest.flag()) {
    listed = read_reference_set(rest, shared, true);
  } else if (!slice.is_idr && !shared.empty()) {
    listed = shared[std::min<size_t>(rest.bits(std::bit_width(shared.size() - 1)), shared.size() - 1)];
  }
  Findings findings;
  std::vector<Held> kept;
  // A picture counts as reading even those that it lists only for the sake of later ones. The standard lets them be
  // absent, but FFmpeg refuses the picture then.
  SlotMask taken = kAnchorSlot;
  for (const auto& [distance, is_used] : listed) {
    const auto held = std::ranges::find(held_, slice.order + distance, &Held::order);
    if (held != held_.end()) kept.push_back(*held), taken |= held->slot;
    findings.lacks_reference |= is_used && held == held_.end() && !slice.is_entry;
  }
  const SlotMask own = ~taken & (taken + 1);  // zero if none is free
  kept.push_back({slice.order, own});
  held_ = std::move(kept);
  // Long-term pictures are listed further on in the header, which is not read.
  if (own && rest.ok() && !sequence.has_long_term_pictures) {
    findings.frame = {.reads = slice.is_idr ? 0 : taken,
                      .writes = own | (slice.is_anchor ? kAnchorSlot : 0),
                      .is_pinned = slice.is_entry};
  }
  return findings;
}

}  // namespace torchvid
