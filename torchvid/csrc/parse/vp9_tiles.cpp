// Syntax: VP9 specification, 6.1 to 6.4.
#include <array>

#include "parse/superframes.h"
#include "parse/tile_syntax.h"
#include "parse/tiles.h"
#include "parse/vp9_headers.h"

namespace torchvid {
namespace {

struct Frame {
  vp9::Sampling sampling;
  FrameSize size;
};

FrameSize read_size(HeaderReader& bits) { return {int(bits.bits(16)) + 1, int(bits.bits(16)) + 1}; }

void skip_filter_and_quantizer(HeaderReader& bits) {
  bits.skip(9);  // level, sharpness
  if (bits.flag() && bits.flag()) {
    for (int delta = 0; delta < 6; ++delta) bits.optional_bits(7);
  }
  bits.skip(8);  // base_q_idx
  for (int delta = 0; delta < 3; ++delta) bits.optional_bits(5);
}

void skip_segmentation(HeaderReader& bits) {
  if (!bits.flag()) return;
  if (bits.flag()) {
    for (int probability = 0; probability < 7; ++probability) bits.optional_bits(8);
    const bool is_temporal = bits.flag();
    for (int probability = 0; is_temporal && probability < 3; ++probability) bits.optional_bits(8);
  }
  if (!bits.flag()) return;
  bits.flag();  // absolute or delta
  for (int segment = 0; segment < 8; ++segment) {
    for (const int feature_width : {9, 7, 2, 0}) bits.optional_bits(feature_width);
  }
}

int read_tile_count(HeaderReader& bits, int width) {
  const int superblocks = (width + 63) / 64;
  int least = 0, most = 0;
  while (64 << least < superblocks) ++least;
  while (superblocks >> (most + 1) >= 4) ++most;
  const int log2_columns = bits.count_up(least, most), log2_rows = bits.count_up(0, 2);
  return 1 << (log2_columns + log2_rows);
}

// The boolean coder starts with a marker of zero at even odds, which is the top bit of its first byte.
bool is_bool_coded(Bytes coded) { return !coded.empty() && coded[0] < 0x80 && !has_filler(coded); }

class Vp9TileChecker : public TileChecker {
 public:
  bool is_plausible(Bytes packet) override {
    bool plausible = true;
    return for_each_vp9_frame(packet, [&](Bytes frame) { plausible &= is_plausible_frame(frame); }) && plausible;
  }

 private:
  bool is_plausible_frame(Bytes frame) {
    HeaderReader bits(frame);
    bits.require(bits.bits(2) == vp9::kFrameMarker);
    const uint32_t profile = vp9::read_profile(bits);
    if (bits.flag()) {  // shows an earlier frame
      bits.require(slots_[bits.bits(3)].size.width > 0);
      return is_all_zeros(bits.finish()) && bits.ok();
    }
    const FrameSize size = read_frame(bits, profile).size;
    skip_filter_and_quantizer(bits);
    skip_segmentation(bits);
    const int tiles = read_tile_count(bits, size.width);
    const uint32_t compressed_header_size = bits.bits(16);
    ByteReader data(bits.finish());
    if (!is_bool_coded(data.take(compressed_header_size))) return false;
    for (int tile = 1; tile < tiles; ++tile) {
      if (!is_bool_coded(data.take(data.big_endian(4)))) return false;
    }
    return is_bool_coded(data.rest());
  }

  // Reads from frame_type to frame_context_idx, and stores the frame in the slots that it names.
  Frame read_frame(HeaderReader& bits, uint32_t profile) {
    constexpr uint32_t kSyncCode = 0x498342;
    const bool is_key = !bits.flag(), is_shown = bits.flag(), is_resilient = bits.flag();
    const bool is_intra = is_key || (!is_shown && bits.flag());
    if (!is_key && !is_resilient) bits.skip(2);  // reset_frame_context
    Frame frame;
    if (is_intra) bits.require(bits.bits(24) == kSyncCode);
    if (is_key || (is_intra && profile > 0)) frame.sampling = vp9::read_colour(bits, profile).sampling;
    const uint32_t refreshed = is_key ? 0xff : bits.bits(8);
    if (is_intra) {
      frame.size = read_size(bits);
      bits.optional_bits(32);  // render size
    } else {
      frame = read_inter_frame(bits);
      bits.require(frame.sampling.profile == profile);
    }
    bits.skip(is_resilient ? 2 : 4);  // which probabilities are used and kept
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (refreshed >> slot & 1) slots_[slot] = frame;
    }
    return frame;
  }

  Frame read_inter_frame(HeaderReader& bits) const {
    std::array<Frame, 3> references;
    for (Frame& reference : references) reference = slots_[bits.bits(4) >> 1];  // the last bit is the sign bias
    size_t same_size = 0;
    while (same_size < references.size() && !bits.flag()) ++same_size;
    const FrameSize size = same_size < references.size() ? references[same_size].size : read_size(bits);
    const Frame frame = {references[0].sampling, size};
    bits.optional_bits(32);          // render size
    bits.flag();                     // precision of motion vectors
    if (!bits.flag()) bits.skip(2);  // interpolation filter
    bool can_predict = false;        // a stream with spatial layers also names references that it cannot use
    for (const Frame& reference : references) {
      bits.require(reference.size.width > 0 && reference.sampling == frame.sampling);
      can_predict |= frame.size.can_refer_to(reference.size);
    }
    bits.require(can_predict);
    return frame;
  }

  std::array<Frame, 8> slots_;
};

}  // namespace

std::unique_ptr<TileChecker> make_vp9_tile_checker() { return std::make_unique<Vp9TileChecker>(); }

}  // namespace torchvid
