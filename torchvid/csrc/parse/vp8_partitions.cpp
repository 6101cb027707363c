// Syntax: RFC 6386, 9.1 to 9.6 and 19.2.
#include "parse/tile_syntax.h"
#include "parse/tiles.h"

namespace torchvid {
namespace {

// Reads the boolean coder's bits, all of which are at even odds in the part of the header that matters here.
class EvenBits {
 public:
  explicit EvenBits(Bytes coded) : input_(coded, BitReader::kPlain), value_(input_.bits(8)) {}

  bool flag() {
    const uint32_t split = (range_ + 1) / 2;
    const bool is_set = value_ >= split;
    if (is_set) value_ -= split;
    for (range_ = is_set ? range_ - split : split; range_ < 128; range_ *= 2) value_ = 2 * value_ + input_.flag();
    return is_set;
  }

  uint32_t bits(int count) {
    uint32_t value = 0;
    while (count-- > 0) value = 2 * value + flag();
    return value;
  }

  void skip_optional(int fields, int width) {
    while (fields-- > 0) bits(flag() ? width : 0);
  }

  bool ok() const { return input_.ok(); }

 private:
  BitReader input_;
  uint32_t value_, range_ = 255;
};

class Vp8PartitionChecker : public TileChecker {
 public:
  bool is_plausible(Bytes packet) override {
    constexpr uint32_t kLastVersion = 3, kKeyframeFields = 7;
    ByteReader data(packet);
    const uint32_t tag = data.little_endian(3);
    const bool is_key = !(tag & 1);
    if (is_key) data.take(kKeyframeFields), has_keyframe_ = true, has_segment_map_ = false;
    const Bytes first_partition = data.take(tag >> 5);
    // The coder's value always lies within its range, which starts at 255.
    if (first_partition.empty() || first_partition[0] == 255 || !has_keyframe_) return false;
    EvenBits header(first_partition);
    if (is_key) header.bits(2);  // colour space and clamping
    if (!read_segmentation(header)) return false;
    header.bits(10);  // the loop filter's type, level and sharpness
    if (header.flag() && header.flag()) header.skip_optional(8, 7);
    const int partitions = 1 << header.bits(2);
    ByteReader sizes(data.take(3 * (partitions - 1)));
    for (int partition = 1; partition < partitions; ++partition) {
      if (data.take(sizes.little_endian(3)).empty()) return false;
    }
    return (tag >> 1 & 7) <= kLastVersion && header.ok() && !data.rest().empty() && !has_filler(packet);
  }

 private:
  // False if the frame uses a map of segments that the frame before did not. Decoders differ in what they keep of one.
  bool read_segmentation(EvenBits& header) {
    if (!header.flag()) return has_segment_map_ = false, true;
    const bool updates_map = header.flag();
    if (header.flag()) header.flag(), header.skip_optional(4, 8), header.skip_optional(4, 7);
    if (updates_map) header.skip_optional(3, 8);
    return has_segment_map_ |= updates_map;
  }

  bool has_keyframe_ = false, has_segment_map_ = false;
};

}  // namespace

std::unique_ptr<TileChecker> make_vp8_partition_checker() { return std::make_unique<Vp8PartitionChecker>(); }

}  // namespace torchvid
