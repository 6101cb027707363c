// Inspectors for the codecs whose packets pass unchanged.
#include "parse/inspector.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "parse/av1_obus.h"
#include "parse/superframes.h"
#include "parse/tile_syntax.h"
#include "parse/units.h"
#include "parse/vp9_headers.h"

namespace torchvid {
namespace {

// In the MPEG codecs, a packet this short may stand for a picture that was not coded, or only end the sequence.
constexpr size_t kLongestPlaceholder = 8;

// The start codes of MPEG-4 part 2 for a group of pictures and for a picture.
constexpr uint8_t kMpeg4Group = 0xb3, kMpeg4Picture = 0xb6;

// FNV-1a.
class Digest {
 public:
  Digest& add(uint32_t value) { return state_ = (state_ ^ value) * 16777619, *this; }

  Digest& add(Bytes bytes) {
    for (const uint8_t byte : bytes) add(byte);
    return *this;
  }

  int64_t value() const { return int64_t{state_} + 1; }  // never zero

 private:
  uint32_t state_ = 2166136261;
};

// RFC 6386, 9.1.
PacketFacts classify_vp8(Bytes packet) {
  constexpr uint8_t kKeyframeCode[] = {0x9d, 0x01, 0x2a};
  if (packet.size() < 3) return {kDamaged};
  const int64_t visibility = packet[0] >> 4 & 1 ? 0 : kHidden;
  if (packet[0] & 1) return {visibility};
  if (packet.size() < 10 || !std::ranges::equal(packet.subspan(3, 3), kKeyframeCode)) return {kDamaged};
  return {.flags = visibility | kClosedEntry, .format_digest = Digest().add(packet.subspan(6, 4)).value()};
}

// VP9 specification, 6.2. No frame is droppable: each lends its motion vectors to the next.
PacketFacts classify_vp9_frame(Bytes frame) {
  HeaderReader bits(frame);
  if (bits.bits(2) != vp9::kFrameMarker) return {kDamaged};
  const uint32_t profile = vp9::read_profile(bits);
  if (bits.flag()) return {};  // shows an earlier frame
  const bool is_key = !bits.flag();
  const int64_t visibility = bits.flag() ? 0 : kHidden;
  if (!is_key) return {visibility};
  bits.skip(25);  // error resilience, sync code
  const auto [sampling, colour_space, is_full_range] = vp9::read_colour(bits, profile);
  Digest format;
  format.add(profile).add(sampling.has_12_bits).add(sampling.subsampling).add(colour_space).add(is_full_range);
  format.add(bits.bits(32));  // the width and the height
  return {.flags = visibility | kClosedEntry, .format_digest = format.value()};
}

PacketFacts classify_vp9(Bytes packet) {
  PacketFacts facts;  // of its first frame
  int frames = 0, shown = 0;
  for_each_vp9_frame(packet, [&](Bytes bytes) {
    const PacketFacts frame = classify_vp9_frame(bytes);
    if (frames++ == 0) facts = frame, facts.flags &= ~kHidden;
    if (frame.flags & kDamaged || has_hole(bytes)) facts.flags |= kDamaged;
    shown += !(frame.flags & kHidden);
  });
  if (!(facts.flags & kDamaged) && shown != 1) facts.flags |= shown == 0 ? kHidden : kIrregular;
  return facts;
}

// AV1 specification, 5.9. A packet is a temporal unit, which shows one frame.
PacketFacts classify_av1(Bytes packet) {
  bool has_only_keyframes = false, is_damaged = false;
  PacketFacts entry{kClosedEntry};
  std::optional<PacketFacts> first_frame;
  const bool is_whole = for_each_obu(packet, [&](const Obu& unit) {
    if (unit.type == Obu::kFrame || unit.type == Obu::kTileGroup) is_damaged |= has_hole(unit.body);
    if (unit.body.empty() || first_frame) return;
    if (unit.type == Obu::kSequenceHeader) {
      has_only_keyframes = unit.body[0] >> 3 & 1;
      entry.format_digest = Digest().add(unit.body).value();
    }
    const bool is_shown_keyframe = unit.body[0] >> 4 == 1;
    if (unit.type == Obu::kFrameHeader || unit.type == Obu::kFrame)
      first_frame = has_only_keyframes || is_shown_keyframe ? entry : PacketFacts();
  });
  PacketFacts facts = first_frame.value_or(PacketFacts{is_whole ? kHidden : kDamaged});
  if (is_damaged) facts.flags |= kDamaged;
  return facts;
}

PacketFacts classify_other(Bytes) { return {kIrregular}; }

class PlainInspector : public Inspector {
 public:
  explicit PlainInspector(PacketFacts (*classify)(Bytes)) : classify_(classify) {}

  PacketFacts inspect(Bytes packet, Buffer& payload) override {
    append(payload, packet);
    PacketFacts facts = classify_(packet);
    facts.order = ++last_order;
    return facts;
  }

 private:
  PacketFacts (*classify_)(Bytes);
};

// In the MPEG codecs a B-picture is shown before the last picture of another type, and after all that came before that.
int64_t next_order(int64_t& last_order, bool is_bidirectional) {
  constexpr int64_t kGap = 1 << 16;
  return is_bidirectional ? ++last_order - kGap : last_order = (last_order / kGap + 1) * kGap;
}

// ITU-T H.262, 6.2, which covers MPEG-1 too.
class Mpeg2Inspector : public Inspector {
 public:
  PacketFacts inspect(Bytes packet, Buffer& payload) override {
    constexpr int kIntra = 1, kBidirectional = 3;
    append(payload, packet);
    Packet found;
    for_each_unit(packet, 0, [&](Bytes unit) { take(unit, found); });
    if (found.fields == 0)
      return {packet.size() <= kLongestPlaceholder || found.has_sequence_header ? kHidden : kDamaged};
    if (found.fields != 2 || found.type < kIntra || found.type > kBidirectional) return {kIrregular};
    const int64_t order = next_order(last_order, found.type == kBidirectional);
    if (found.type == kBidirectional) return {kDroppable, order};
    const bool is_entry = found.type == kIntra && found.has_sequence_header;
    return is_entry ? PacketFacts{kOpenEntry, order, found.format.value()} : PacketFacts{0, order};
  }

 private:
  struct Packet {
    int type = 0;  // of its first picture
    int fields = 0;
    bool has_sequence_header = false;
    Digest format;
  };

  static void take(Bytes unit, Packet& packet) {
    constexpr uint8_t kPicture = 0, kSequence = 0xb3, kExtension = 0xb5;
    constexpr int kSequenceExtension = 1, kDisplayExtension = 2, kPictureExtension = 8, kFrame = 3;
    if (unit.size() < 5) return;
    const int extension = unit[0] == kExtension ? unit[1] >> 4 : 0;
    if (unit[0] == kPicture && packet.fields == 0) packet.type = unit[2] >> 3 & 7;
    if (unit[0] == kPicture) packet.fields += 2;
    if (extension == kPictureExtension && (unit[3] & 3) != kFrame) --packet.fields;
    if (unit[0] == kSequence) packet.has_sequence_header = true, packet.format.add(unit.first(4));
    if (extension == kSequenceExtension) packet.format.add(unit[2] & 7);  // chroma format
    if (extension == kDisplayExtension) packet.format.add(unit.first(5));
  }
};

// ISO/IEC 14496-2, 6.2.3 to 6.2.5. FFmpeg drops a B-picture whose time is not between those of its references.
class Mpeg4Clock {
 public:
  void read_layer(Bytes unit) {
    constexpr uint32_t kExtendedAspect = 15;
    BitReader bits(unit.subspan(1), BitReader::kPlain);
    bits.skip(9);                                        // random access, object type
    if (bits.flag()) bits.skip(7);                       // version, priority
    if (bits.bits(4) == kExtendedAspect) bits.skip(16);  // pixel aspect
    const bool reorders = bits.flag() && !(bits.bits(3) & 1);
    if (bits.flag()) bits.skip(79);  // buffer model
    const bool is_rectangular = bits.bits(3) == 1;
    const uint32_t resolution = bits.bits(16);
    resolution_ = reorders && is_rectangular && bits.ok() ? resolution : 0;
  }

  void read_group(Bytes unit) {
    BitReader bits(unit.subspan(1), BitReader::kPlain);
    const uint32_t hours = bits.bits(5), minutes = bits.bits(6);
    seconds_ = (hours * 60 + minutes) * 60 + (bits.bits(7) & 63);
  }

  // Whether the picture is shown where its type says.
  bool read_picture(Bytes unit, bool is_bidirectional) {
    if (resolution_ == 0) return !is_bidirectional;
    BitReader bits(unit.subspan(1), BitReader::kPlain);
    bits.skip(2);
    int64_t seconds = is_bidirectional ? earlier_seconds_ : seconds_;
    while (bits.flag()) ++seconds;
    bits.flag();
    const int64_t time = seconds * resolution_ + bits.bits(std::max<int>(std::bit_width(resolution_ - 1), 1));
    if (is_bidirectional) return bits.bits(2) == 3 && (!earlier_ || (*earlier_ < time && time < *later_));
    earlier_seconds_ = std::exchange(seconds_, seconds);
    earlier_ = std::exchange(later_, time);
    return true;
  }

 private:
  uint32_t resolution_ = 0;  // ticks a second, or zero unless the layer announces B-pictures
  int64_t seconds_ = 0, earlier_seconds_ = 0;
  std::optional<int64_t> earlier_, later_;  // the times of the last two references
};

// ISO/IEC 14496-2, 6.2. Only streams of one coded picture a packet count as regular.
//
// B-pictures are not droppable, because DivX packs two pictures into one packet, and FFmpeg decodes the second only
// when the next packet arrives. Leading ones must be dropped, though: they lack a reference, and FFmpeg takes the
// timing of fields from the first B-picture that it sees.
class Mpeg4Inspector : public Inspector {
 public:
  explicit Mpeg4Inspector(Bytes headers) {
    for_each_unit(headers, 0, [&](Bytes unit) { remember(unit); });
    headers_changed_ = false;
  }

  PacketFacts inspect(Bytes packet, Buffer& payload) override {
    constexpr uint8_t kIntra = 0, kBidirectional = 2;
    append(payload, packet);
    int64_t flags = 0;
    int pictures = 0;
    bool is_bidirectional = false;
    for_each_unit(packet, 0, [&](Bytes unit) {
      if (unit[0] == kMpeg4Group) clock_.read_group(unit);
      if (unit[0] != kMpeg4Picture) return remember(unit);
      const bool may_be_uncoded = unit.size() <= kLongestPlaceholder;
      is_bidirectional = !may_be_uncoded && unit[1] >> 6 == kBidirectional;
      if (may_be_uncoded || !clock_.read_picture(unit, is_bidirectional)) flags |= kIrregular;
      if (pictures++ == 0 && !may_be_uncoded && unit[1] >> 6 == kIntra) flags |= kOpenEntry;
    });
    if (pictures != 1) flags |= kIrregular;
    if (pictures == 1 && is_bidirectional) flags |= kDroppableIfLeading;
    if (pictures == 0 && packet.size() <= kLongestPlaceholder) flags |= kHidden;
    if (flags & kAnyEntry && std::exchange(headers_changed_, false)) flags |= kNewHeaders;
    return {flags, next_order(last_order, is_bidirectional)};
  }

  Buffer headers() const override {
    Buffer joined;
    for (const auto& [key, unit] : headers_) append_unit(joined, unit);
    return joined;
  }

 private:
  // User data names the encoder, from which FFmpeg chooses its transform and its workarounds.
  void remember(Bytes unit) {
    constexpr uint8_t kLayer = 0x20, kUserData = 0xb2;
    const bool is_layer = (unit[0] & 0xf0) == kLayer;
    if (!is_layer && !(unit[0] == kUserData && unit.size() > 1)) return;
    if (is_layer) clock_.read_layer(unit);
    Buffer& stored = headers_[is_layer ? -1 : unit[1]];
    headers_changed_ |= !std::ranges::equal(stored, unit);
    stored.assign(unit.begin(), unit.end());
  }

  Mpeg4Clock clock_;
  std::map<int, Buffer> headers_;
  bool headers_changed_ = false;
};

}  // namespace

Bytes mpeg4_headers(Bytes keyframe) {
  for (size_t at = 0; (at += find_zeros_then(keyframe.subspan(at), 1)) + 3 < keyframe.size(); at += 3) {
    if (keyframe[at + 3] == kMpeg4Group || keyframe[at + 3] == kMpeg4Picture) return keyframe.first(at);
  }
  return {};
}

std::optional<Bytes> format_bytes(Codec codec, Bytes keyframe) {
  constexpr size_t kVpxHeader = 11, kVp8Tag = 3;  // the tag holds the length of the first partition
  if (codec == Codec::kMpeg4) return mpeg4_headers(keyframe);
  if ((codec != Codec::kVp8 && codec != Codec::kVp9) || keyframe.size() < kVpxHeader) return std::nullopt;
  return keyframe.first(kVpxHeader).subspan(codec == Codec::kVp8 ? kVp8Tag : 0);
}

std::unique_ptr<Inspector> make_inspector(Codec codec, size_t length_size, Bytes headers) {
  switch (codec) {
    case Codec::kH264:
    case Codec::kHevc:
      return make_nal_inspector(codec, length_size, headers);
    case Codec::kMpeg4:
      return std::make_unique<Mpeg4Inspector>(headers);
    case Codec::kMpeg2:
      return std::make_unique<Mpeg2Inspector>();
    case Codec::kVp8:
      return std::make_unique<PlainInspector>(classify_vp8);
    case Codec::kVp9:
      return std::make_unique<PlainInspector>(classify_vp9);
    case Codec::kAv1:
      return std::make_unique<PlainInspector>(classify_av1);
    default:
      return std::make_unique<PlainInspector>(classify_other);
  }
}

}  // namespace torchvid
