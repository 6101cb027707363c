// Syntax: AV1 specification, 5.9. Nothing states this header's length, so every field must be read to find the tiles.
#include "parse/av1_headers.h"

namespace torchvid::av1 {
namespace {

constexpr int kReferences = 7, kSlots = std::tuple_size_v<Slots>;
constexpr uint32_t kAllSlots = 0xff;
constexpr int kMostTiles = 64;  // along each side

int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// The least k for which `unit << k` reaches `target`.
int log2_to_reach(int unit, int target) { return std::bit_width(unsigned(divide_up(std::max(target, 1), unit) - 1)); }

// ns(n) of 4.10.7: a value below `limit`, of which the lower ones are a bit shorter.
int read_below(HeaderReader& bits, unsigned limit) {
  const int width = std::bit_width(limit), short_codes = (1 << width) - limit, value = bits.bits(width - 1);
  return value < short_codes ? value : 2 * value - short_codes + bits.flag();
}

void skip_subexponential(HeaderReader& bits, int limit) {
  for (int passed = 0, width = 3;; passed += 1 << width, width += passed > 8) {
    if (limit <= passed + (3 << width)) return void(read_below(bits, limit - passed));
    if (!bits.flag()) return void(bits.bits(width));
  }
}

// Reads one header.
class FrameParser {
 public:
  FrameParser(HeaderReader& bits, const Sequence& sequence, Slots& slots)
      : bits_(bits), sequence_(sequence), slots_(slots) {}

  FrameHeader read(const Obu& obu) {
    if (!sequence_.is_reduced && bits_.flag()) return show_earlier_frame();
    read_type();
    const bool adapts_probabilities = !bits_.flag();
    const bool is_screen_content = read_choice(sequence_.screen_content);
    const bool has_integer_motion = is_screen_content && read_choice(sequence_.integer_motion);
    bits_.skip(sequence_.frame_id_bits);
    states_size_ = type_ == kSwitch || (!sequence_.is_reduced && bits_.flag());
    frame_.order_hint = bits_.bits(sequence_.order_hint_bits);
    if (!is_intra() && !is_resilient_) primary_ = bits_.bits(3);
    skip_removal_times(obu);
    const uint32_t refreshed = read_refreshed_slots();
    if (is_intra()) {
      read_size();
      copies_blocks_ = is_screen_content && !is_upscaled() && bits_.flag();
    } else {
      read_references();
      has_precise_motion_ = !has_integer_motion && bits_.flag();
      if (!bits_.flag()) bits_.skip(2);                                    // interpolation filter
      bits_.skip(1 + (!is_resilient_ && sequence_.has_reference_motion));  // motion modes, use_ref_frame_mvs
    }
    if (!sequence_.is_reduced && adapts_probabilities) bits_.flag();  // whether they are kept
    const Tiling tiling = read_tiling();
    const bool is_lossless = read_quantizers();
    if (!copies_blocks_ && !is_lossless) skip_deblocking_and_cdef();
    if (!copies_blocks_ && (!is_lossless || is_upscaled()) && sequence_.has_restoration) skip_restoration();
    if (!is_lossless) bits_.flag();                                                  // tx_mode_select
    if (!is_intra() && bits_.flag() && allows_skip_mode()) bits_.flag();             // reference_select, skip mode
    bits_.skip(1 + (!is_intra() && !is_resilient_ && sequence_.has_warped_motion));  // warping, reduced_tx_set
    if (!is_intra()) skip_global_motion();
    if (sequence_.has_film_grain && (is_shown_ || frame_.is_showable) && bits_.flag()) skip_film_grain();
    store(refreshed);
    return {is_shown_, type_ == kKey && is_shown_, reads_, refreshed, tiling};
  }

 private:
  enum Type { kKey, kInter, kIntraOnly, kSwitch };

  bool is_intra() const { return type_ == kKey || type_ == kIntraOnly; }
  bool is_upscaled() const { return coded_width_ != frame_.size.width; }
  bool starts_afresh() const { return type_ == kSwitch || (type_ == kKey && is_shown_); }
  bool read_choice(Sequence::Choice choice) { return choice == Sequence::kEachFrame ? bits_.flag() : bool(choice); }

  // How much later than this frame another is shown. Order hints wrap around.
  int distance_to(int slot) const {
    const int half = 1 << sequence_.order_hint_bits >> 1;
    return half ? ((slots_[slot].order_hint - frame_.order_hint + half) & (2 * half - 1)) - half : 0;
  }

  void store(uint32_t refreshed) {
    for (int slot = 0; slot < kSlots; ++slot) {
      if (refreshed >> slot & 1) slots_[slot] = frame_;
    }
  }

  FrameHeader show_earlier_frame() {
    const int slot = bits_.bits(3);
    frame_ = slots_[slot];
    bits_.require(frame_.is_showable);
    bits_.skip(sequence_.presentation_time_bits + sequence_.frame_id_bits);
    frame_.is_showable = false;
    const SlotMask refreshed = frame_.is_key ? kAllSlots : 0;
    store(refreshed);
    return {.is_shown = true, .reads = 1u << slot, .writes = refreshed, .tiling = {}};
  }

  void read_type() {
    if (!sequence_.is_reduced) type_ = Type(bits_.bits(2)), is_shown_ = bits_.flag();
    if (is_shown_) bits_.skip(sequence_.presentation_time_bits);
    frame_.is_key = type_ == kKey;
    frame_.is_showable = is_shown_ ? !frame_.is_key : bits_.flag();
    is_resilient_ = starts_afresh() || bits_.flag();
  }

  void skip_removal_times(const Obu& obu) {
    if (sequence_.removal_time_bits == 0 || !bits_.flag()) return;
    const uint32_t own = 1 << obu.temporal_layer | 0x100 << obu.spatial_layer;
    for (const uint32_t layers : sequence_.timed_layers) {
      if (layers == 0 || (layers & own) == own) bits_.skip(sequence_.removal_time_bits);
    }
  }

  uint32_t read_refreshed_slots() {
    const uint32_t refreshed = starts_afresh() ? kAllSlots : bits_.bits(8);
    bits_.require(type_ != kIntraOnly || refreshed != kAllSlots);
    if (is_resilient_ && sequence_.order_hint_bits > 0 && (!is_intra() || refreshed != kAllSlots)) {
      reads_ = kAllSlots;  // it states the order hint of each, and a decoder discards those that differ
      for (Frame& slot : slots_) {
        const int expected = bits_.bits(sequence_.order_hint_bits);
        if (slot.order_hint != expected) slot = {.size = {}, .order_hint = expected};  // its frame was lost
      }
    }
    return refreshed;
  }

  // `like` is a reference whose size the frame takes.
  void read_size(const Frame* like = nullptr) {
    FrameSize& size = frame_.size = like ? like->size : sequence_.largest;
    if (states_size_ && !like) {
      size = {int(bits_.bits(sequence_.width_bits)) + 1, int(bits_.bits(sequence_.height_bits)) + 1};
    }
    bits_.require(size.width <= sequence_.largest.width && size.height <= sequence_.largest.height);
    const int eighths = sequence_.has_superres && bits_.flag() ? bits_.bits(3) + 9 : 8;
    coded_width_ = (size.width * 8 + eighths / 2) / eighths;
    if (!like) bits_.optional_bits(32);  // render size
  }

  void read_references() {
    const bool are_implied = sequence_.order_hint_bits > 0 && bits_.flag();
    if (are_implied) read_implied_references();
    for (int& slot : references_) {
      if (!are_implied) slot = bits_.bits(3);
      reads_ |= are_implied ? kAllSlots : 1 << slot;  // which are implied depends on what every slot holds
      bits_.skip(sequence_.frame_id_delta_bits);
    }
    const Frame* like = nullptr;
    for (const int slot : references_) {
      if (states_size_ && !is_resilient_ && !like && bits_.flag()) like = &slots_[slot];
    }
    read_size(like);
    const FrameSize coded = {coded_width_, frame_.size.height};
    for (const int slot : references_) bits_.require(slots_[slot].size.width && coded.can_refer_to(slots_[slot].size));
  }

  // 7.8: two references are stated, and the others follow from the order in which the slots are shown.
  void read_implied_references() {
    constexpr int kLast = 0, kGolden = 3, kBackward = 4, kSecondAlternate = 5, kAlternate = 6, kUnset = -1;
    references_.fill(kUnset);
    references_[kLast] = bits_.bits(3);
    references_[kGolden] = bits_.bits(3);
    std::array<int, kSlots> order = {0, 1, 2, 3, 4, 5, 6, 7};
    std::ranges::sort(order, {}, [&](int slot) { return std::pair(distance_to(slot), slot); });
    const auto take = [&](int reference, bool is_past, bool wants_latest) {
      for (int i = 0; i < kSlots && references_[reference] == kUnset; ++i) {
        const int slot = order[wants_latest ? kSlots - 1 - i : i];
        if ((distance_to(slot) < 0) == is_past && !std::ranges::count(references_, slot)) references_[reference] = slot;
      }
    };
    take(kAlternate, false, true);
    take(kBackward, false, false);
    take(kSecondAlternate, false, false);
    for (int reference = 0; reference < kReferences; ++reference) take(reference, true, true);
    std::ranges::replace(references_, kUnset, order[0]);
  }

  Tiling read_tiling() {
    const int side = sequence_.superblock_size, widest = 4096 / side, largest = 4096 * 2304 / side / side;
    const int width = divide_up(coded_width_, side), height = divide_up(frame_.size.height, side);
    const int least_log2_columns = log2_to_reach(widest, width);
    const int least_log2 = std::max(least_log2_columns, log2_to_reach(largest, width * height));
    Axis columns, rows;
    if (bits_.flag()) {
      columns = read_even_tiles(width, least_log2_columns);
      rows = read_even_tiles(height, std::max(least_log2 - columns.log2, 0));
    } else {
      columns = read_uneven_tiles(width, widest);
      const int area = width * height >> (least_log2 > 0 ? least_log2 + 1 : 0);
      rows = read_uneven_tiles(height, std::max(area / columns.longest, 1));
    }
    bits_.require(columns.count <= kMostTiles && rows.count <= kMostTiles);
    Tiling tiling = {.count = columns.count * rows.count, .index_bits = columns.log2 + rows.log2};
    if (tiling.index_bits > 0) {
      bits_.require(int(bits_.bits(tiling.index_bits)) < tiling.count);  // the tile whose probabilities are kept
      tiling.size_bytes = bits_.bits(2) + 1;
    }
    return tiling;
  }

  // The tiles along one side. Lengths are in superblocks.
  struct Axis {
    int count = 0, log2 = 0, longest = 1;
  };

  Axis read_even_tiles(int length, int least_log2) {
    const int log2 = bits_.count_up(least_log2, log2_to_reach(1, std::min(length, kMostTiles)));
    const int longest = std::max(divide_up(length, 1 << log2), 1);
    return {divide_up(length, longest), log2, longest};
  }

  Axis read_uneven_tiles(int length, int limit) {
    Axis axis;
    for (; length > 0; ++axis.count) {
      const int tile = read_below(bits_, std::min(length, limit)) + 1;
      axis.longest = std::max(axis.longest, tile);
      length -= tile;
    }
    axis.log2 = log2_to_reach(1, axis.count);
    return axis;
  }

  // Returns whether every segment is lossless.
  bool read_quantizers() {
    const int base = bits_.bits(8);
    uint32_t deltas = bits_.optional_bits(7);
    if (sequence_.has_chroma) {
      const int count = sequence_.has_separate_chroma_deltas && bits_.flag() ? 4 : 2;
      for (int i = 0; i < count; ++i) deltas |= bits_.optional_bits(7);
    }
    bits_.optional_bits(sequence_.has_separate_chroma_deltas ? 12 : 8);  // matrices
    if (bits_.flag()) read_segmentation();
    if (base > 0 && bits_.flag()) {  // blocks may change the quantizer, and then the deblocking too
      bits_.skip(2);
      if (!copies_blocks_) bits_.optional_bits(3);
    }
    return deltas == 0 && base + std::ranges::max(frame_.quantizer_deltas) <= 0;
  }

  void read_segmentation() {
    if (primary_ < kReferences) {
      bits_.optional_bits(1);  // how the map is updated
      if (!bits_.flag()) return void(frame_.quantizer_deltas = slots_[references_[primary_]].quantizer_deltas);
    }
    for (int16_t& delta : frame_.quantizer_deltas) {
      delta = int(bits_.optional_bits(9) ^ 256) - 256;
      for (const int feature_width : {7, 7, 7, 7, 3, 0, 0}) bits_.optional_bits(feature_width);
    }
  }

  void skip_deblocking_and_cdef() {
    if (bits_.bits(12) != 0 && sequence_.has_chroma) bits_.skip(12);  // levels
    bits_.skip(3);                                                    // sharpness
    if (bits_.flag() && bits_.flag()) {
      for (int delta = 0; delta < 10; ++delta) bits_.optional_bits(7);
    }
    if (!sequence_.has_cdef) return;
    bits_.skip(2);                                                 // damping
    bits_.skip((sequence_.has_chroma ? 12 : 6) << bits_.bits(2));  // strengths
  }

  void skip_restoration() {
    const bool on_luma = bits_.bits(2), on_chroma = sequence_.has_chroma && bits_.bits(4);
    if (!on_luma && !on_chroma) return;
    bits_.count_up(0, sequence_.superblock_size == 128 ? 1 : 2);  // the size of a unit
    if (on_chroma && sequence_.is_420) bits_.flag();
  }

  // It takes a reference in the past, and another that is shown neither with that one nor with this frame.
  bool allows_skip_mode() const {
    int past = 0;
    for (const int slot : references_) past = std::min(past, distance_to(slot));
    return past < 0 && std::ranges::any_of(
                           references_, [&](int slot) { return distance_to(slot) != 0 && distance_to(slot) != past; });
  }

  void skip_global_motion() {
    for (int reference = 0; reference < kReferences; ++reference) {
      if (!bits_.flag()) continue;
      const bool rotates = bits_.flag(), only_shifts = !rotates && bits_.flag();
      const int parameters = rotates ? 4 : only_shifts ? 2 : 6;
      const int magnitude_bits = only_shifts ? 8 + has_precise_motion_ : 12;
      for (int i = 0; i < parameters; ++i) skip_subexponential(bits_, (2 << magnitude_bits) + 1);
    }
  }

  // Returns whether it has any points.
  bool read_grain_curve(int most_points) {
    const int points = bits_.bits(4);
    bits_.require(points <= most_points);
    for (int point = 0, previous = -1; point < points; ++point) {
      const int value = bits_.bits(16) >> 8;  // its strength follows
      bits_.require(value > previous);
      previous = value;
    }
    return points > 0;
  }

  void skip_film_grain() {
    bits_.skip(16);                          // seed
    if (type_ == kInter && !bits_.flag()) {  // the rest is that of a reference
      return bits_.require(std::ranges::count(references_, int(bits_.bits(3))) > 0);
    }
    const bool on_luma = read_grain_curve(14), chroma_follows_luma = sequence_.has_chroma && bits_.flag();
    int own_chroma_planes = 0;
    if (sequence_.has_chroma && !chroma_follows_luma && (on_luma || !sequence_.is_420)) {
      for (int plane = 0; plane < 2; ++plane) own_chroma_planes += read_grain_curve(10);
    }
    bits_.skip(2);  // scaling
    const int lag = bits_.bits(2), neighbours = 2 * lag * (lag + 1);
    const int chroma_planes = chroma_follows_luma ? 2 : own_chroma_planes;
    bits_.skip(8 * (on_luma * neighbours + chroma_planes * (neighbours + on_luma)));  // coefficients
    bits_.skip(4 + 25 * own_chroma_planes + 2);  // shifts, multipliers and offsets, overlap, clipping
  }

  HeaderReader& bits_;
  const Sequence& sequence_;
  Slots& slots_;
  Frame frame_;
  Type type_ = kKey;
  bool is_shown_ = true, is_resilient_ = true, states_size_ = false, has_precise_motion_ = false;
  bool copies_blocks_ = false;  // allow_intrabc
  int coded_width_ = 0;         // before super-resolution
  std::array<int, kReferences> references_ = {};
  SlotMask reads_ = 0;
  int primary_ = kReferences;  // the reference whose settings carry on, if it is below kReferences
};

}  // namespace

FrameHeader read_frame_header(HeaderReader& bits, const Obu& obu, const Sequence& sequence, Slots& slots) {
  return FrameParser(bits, sequence, slots).read(obu);
}

}  // namespace torchvid::av1
