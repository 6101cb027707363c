// The inspector for H.264 and HEVC. It rewrites packets with start codes and keeps only the base layer.
#include <algorithm>
#include <charconv>
#include <map>
#include <string_view>
#include <utility>

#include "parse/inspector.h"
#include "parse/references.h"
#include "parse/units.h"

namespace torchvid {
namespace {

// The kinds of header come first, in the order in which a decoder needs them.
enum class Kind { kVideoSet, kSequenceSet, kPictureSet, kMessages, kSlice, kEndOfSequence, kDolbyVision, kUnused };

struct Unit {
  Kind kind = Kind::kUnused;
  int type = 0;
  bool is_reference = true;  // in HEVC: for pictures of its own temporal layer
  bool is_note = false;      // a type that may stand apart from pictures: a header, a message, a delimiter or filler
  uint32_t temporal_layer = 0;
  Bytes body;
};

constexpr int kH264Idr = 5;
constexpr int kHevcFirstLeading = 6, kHevcFirstEntry = 16, kHevcIdrWithLeading = 19, kHevcIdr = 20, kHevcCra = 21;

Unit read_h264_unit(Bytes bytes) {
  Unit unit{.type = bytes[0] & 31, .is_reference = (bytes[0] >> 5 & 3) != 0, .body = bytes.subspan(1)};
  if (unit.type >= 1 && unit.type <= kH264Idr) unit.kind = Kind::kSlice;
  unit.is_note = bytes[0] < 0x80 && unit.type >= 6 && unit.type <= 12;
  if (unit.type == 6) unit.kind = Kind::kMessages;
  if (unit.type == 7) unit.kind = Kind::kSequenceSet;
  if (unit.type == 8) unit.kind = Kind::kPictureSet;
  return unit;
}

Unit read_hevc_unit(Bytes bytes) {
  if (bytes.size() < 2 || (bytes[0] & 1) || bytes[1] >> 3) return {};  // not of the base layer
  Unit unit{.type = bytes[0] >> 1 & 63, .temporal_layer = (bytes[1] & 7u) - 1, .body = bytes.subspan(2)};
  unit.is_reference = unit.type >= kHevcFirstEntry || unit.type % 2 == 1;
  if (unit.type <= 9 || (unit.type >= kHevcFirstEntry && unit.type <= kHevcCra)) unit.kind = Kind::kSlice;
  unit.is_note = bytes[0] < 0x80 && unit.type >= 32 && unit.type <= 40;
  if (unit.type == 32) unit.kind = Kind::kVideoSet;
  if (unit.type == 33) unit.kind = Kind::kSequenceSet;
  if (unit.type == 34) unit.kind = Kind::kPictureSet;
  if (unit.type == 36 || unit.type == 37) unit.kind = Kind::kEndOfSequence;
  if (unit.type == 39) unit.kind = Kind::kMessages;
  if (unit.type == 62) unit.kind = Kind::kDolbyVision;
  return unit;
}

// FFmpeg works around the faults of x264 before version 151, which it knows from a message in the first packet.
bool names_old_x264(Bytes unit) {
  constexpr std::string_view kLead = "x264 - core ";
  const std::string_view text = as_text(unit);
  const size_t at = text.find(kLead);
  int version = 0;
  if (at != text.npos) std::from_chars(text.data() + at + kLead.size(), text.data() + text.size(), version);
  return version > 0 && version < 151;
}

// Three zeros cannot occur in a slice.
bool has_zeroed_block(Bytes slice) { return find_zeros_then(slice, 0) < slice.size(); }

class NalInspector : public Inspector {
 public:
  NalInspector(Codec codec, size_t length_size, Bytes headers) : codec_(codec), length_size_(length_size) {
    for_each_unit(headers, 0, [&](Bytes bytes) { remember(read_unit(bytes), without_trailing_zeros(bytes)); });
    if (sequences_.contains(active_id_)) format_ = sequences_[active_id_].format;
    headers_changed_ = false;
  }

  PacketFacts inspect(Bytes packet, Buffer& payload) override {
    current_ = {}, messages = {}, frames.clear();
    const int64_t start = payload.size();
    if (!for_each_unit(packet, length_size_, [&](Bytes bytes) { take(bytes, payload); })) {
      current_.facts.flags |= kDamaged;
    }
    int64_t& flags = current_.facts.flags;
    const bool has_only_notes = current_.units > 0 && current_.notes == current_.units && !(flags & kDamaged);
    if (current_.pictures == 0) flags |= has_only_notes ? kHidden : kDamaged;
    if (current_.pictures > 1) flags |= kIrregular;
    if (current_.is_wiped) flags |= kDamaged;
    if (current_.pictures > 1 || flags & kDamaged) h264_references_.forget(), hevc_references_.forget();
    if (current_.must_be_fed || flags & (kIrregular | kLacksReference)) flags &= ~kDroppable;
    if (current_.frame && !(flags & (kDamaged | kIrregular))) {
      CodedFrame& frame = frames.emplace_back(*current_.frame);
      frame.bytes = {0, std::ssize(payload) - start}, frame.is_pinned |= current_.must_be_fed;
    }
    if (flags & kAnyEntry) {
      current_.facts.format_digest = messages.transfer.value_or(current_.has_new_sequence * kUnannounced);
    }
    if (flags & kAnyEntry && std::exchange(headers_changed_, false)) flags |= kNewHeaders;
    return current_.facts;
  }

  // The active sequence set comes last of its kind, which is how the constructor finds it again.
  Buffer headers() const override {
    Buffer joined;
    const auto active = headers_.find({Kind::kSequenceSet, active_id_});
    for (const Kind kind : {Kind::kVideoSet, Kind::kSequenceSet, Kind::kPictureSet, Kind::kMessages}) {
      for (auto header = headers_.begin(); header != headers_.end(); ++header) {
        if (header->first.first == kind && header != active) append_unit(joined, header->second);
      }
      if (kind == Kind::kSequenceSet && active != headers_.end()) append_unit(joined, active->second);
    }
    return joined;
  }

  const std::optional<SequenceFormat>& format() const { return format_; }

 private:
  struct Packet {
    PacketFacts facts;
    std::optional<CodedFrame> frame;
    int pictures = 0;
    int units = 0, notes = 0;
    bool must_be_fed = false, is_wiped = false;
    bool has_new_sequence = false;
  };

  Unit read_unit(Bytes bytes) const {
    if (bytes.empty()) return {};
    return codec_ == Codec::kH264 ? read_h264_unit(bytes) : read_hevc_unit(bytes);
  }

  void take(Bytes padded, Buffer& payload) {
    constexpr size_t kLongestPadding = 31;
    const Bytes bytes = without_trailing_zeros(padded);
    const Unit unit = read_unit(bytes);
    // A unit with a length should end in no zeros. FFmpeg notices a slice whose end is wiped in H.264, but not in HEVC.
    const bool is_wiped = codec_ == Codec::kHevc && length_size_ && padded.size() - bytes.size() > kLongestPadding;
    current_.is_wiped |= is_wiped && unit.kind == Kind::kSlice;
    ++current_.units, current_.notes += unit.is_note;
    if (unit.kind == Kind::kDolbyVision) current_.facts.flags |= announces_ipt(unit.body) * kIpt;
    if (unit.kind == Kind::kUnused || unit.kind == Kind::kDolbyVision) return;
    // No decoder needs HEVC's messages.
    if (unit.kind != Kind::kMessages || codec_ == Codec::kH264) append_unit(payload, bytes);
    if (unit.kind == Kind::kSlice) return take_slice(unit);
    remember(unit, bytes);
    if (unit.kind == Kind::kMessages) return;
    current_.must_be_fed = true;
    if (unit.kind == Kind::kSequenceSet) current_.facts.flags |= kOwnHeaders;
    sequence_ended_ |= unit.kind == Kind::kEndOfSequence;
  }

  void remember(const Unit& unit, Bytes bytes) {
    if (unit.kind == Kind::kVideoSet && !unit.body.empty()) {
      store(unit.kind, unit.body[0] >> 4, bytes);
    } else if (unit.kind == Kind::kSequenceSet) {
      const auto set = parse_sequence_set(codec_, unit.body);
      if (!set) return;
      if (store(unit.kind, set->id, bytes)) forget_picture_sets_of(set->id), current_.has_new_sequence = true;
      sequences_[active_id_ = set->id] = *set;
    } else if (unit.kind == Kind::kPictureSet) {
      const auto set = parse_picture_set(codec_, unit.body);
      if (set) store(unit.kind, set->id, bytes), pictures_[set->id] = *set;
    } else if (unit.kind == Kind::kMessages) {
      read_messages(unit.body, messages);
      if (names_old_x264(bytes)) store(unit.kind, 0, bytes);
    }
  }

  // Returns whether that changed anything.
  bool store(Kind kind, uint32_t id, Bytes bytes) {
    Buffer& stored = headers_[{kind, id}];
    if (std::ranges::equal(stored, bytes)) return false;
    stored.assign(bytes.begin(), bytes.end());
    return headers_changed_ = true;
  }

  void forget_picture_sets_of(uint32_t sequence_id) {
    std::erase_if(pictures_, [&](const auto& entry) {
      return entry.second.sequence_id == sequence_id && headers_.erase({Kind::kPictureSet, entry.first});
    });
  }

  void take_slice(const Unit& unit) {
    if (has_zeroed_block(unit.body)) current_.facts.flags |= kDamaged;
    BitReader bits(unit.body, BitReader::kNalUnit);
    if (!bits.flag()) return;  // in both codecs, the first slice of a picture starts with a set bit
    if (++current_.pictures > 1) return;
    const bool parsed = codec_ == Codec::kH264 ? read_h264_picture(unit, bits) : read_hevc_picture(unit, bits);
    current_.facts.flags = parsed && bits.ok() ? current_.facts.flags | kHasSlice : kDamaged;
  }

  const SequenceSet* activate(uint32_t picture_set_id) {
    const auto picture = pictures_.find(picture_set_id);
    const auto sequence = picture == pictures_.end() ? sequences_.end() : sequences_.find(picture->second.sequence_id);
    if (sequence == sequences_.end()) return nullptr;
    active_id_ = sequence->first;
    if (std::exchange(format_, sequence->second.format) != sequence->second.format) {
      current_.facts.flags |= kNewFormat;
      headers_changed_ = true;
    }
    return &sequence->second;
  }

  bool read_h264_picture(const Unit& unit, BitReader& bits) {
    const uint32_t type = bits.golomb(9), picture_set_id = bits.golomb(255);
    const bool is_intra = type % 5 == 2, is_idr = unit.type == kH264Idr;
    const SequenceSet* sequence = activate(picture_set_id);
    if (!sequence) return false;
    int64_t& flags = current_.facts.flags;
    int64_t& order = current_.facts.order;
    if (is_idr || (is_intra && messages.recovers)) flags |= is_idr ? kClosedEntry : kOpenEntry;
    if (!unit.is_reference) flags |= kDroppable;
    bits.skip(2 * sequence->separate_planes);
    const uint32_t frame_number = bits.bits(sequence->frame_number_bits);
    const bool is_field = sequence->format.may_code_fields && bits.flag();
    const bool is_counted = sequence->order == SequenceSet::Order::kCounted;
    bits.skip(is_field), bits.skip_golombs(is_idr);  // which field, and the IDR's name
    const uint32_t low_bits = bits.bits(is_counted ? sequence->order_bits : 0);
    if (is_field || (sequence->order == SequenceSet::Order::kOther && sequence->format.may_reorder)) {
      flags |= kIrregular;
    } else if (is_counted) {
      if (is_idr) restart_order();
      count_order(low_bits, sequence->order_bits, unit.is_reference);
    } else {
      order = ++last_order;
    }
    const auto [follows_loss, restarts_counts] = h264_references_.take(
        {type, frame_number, is_idr, unit.is_reference, is_field}, *sequence, pictures_[picture_set_id], bits);
    if (restarts_counts && is_counted) flags |= kIrregular;  // later counts cannot be compared with earlier ones
    // A loss before an entry harms only the pictures that are shown before that.
    if (flags & kAnyEntry) first_unharmed_ = follows_loss && !(flags & kIrregular) ? order : INT64_MIN;
    if (!(flags & kAnyEntry) && (follows_loss || order < first_unharmed_)) flags |= kLacksReference;
    return true;
  }

  bool read_hevc_picture(const Unit& unit, BitReader& bits) {
    const bool is_entry = unit.type >= kHevcFirstEntry;
    const bool discards_earlier = is_entry && bits.flag();  // those that wait to be shown
    const uint32_t picture_set_id = bits.golomb(63);
    const SequenceSet* sequence = activate(picture_set_id);
    if (!sequence) return false;
    const PictureSet& picture = pictures_[picture_set_id];
    int64_t& flags = current_.facts.flags;
    const bool is_idr = unit.type == kHevcIdr || unit.type == kHevcIdrWithLeading;
    if (is_entry) flags |= is_idr ? kClosedEntry : kOpenEntry;
    if (!unit.is_reference && unit.temporal_layer == sequence->top_temporal_layer) flags |= kDroppable;
    // At a splice, decoders discard pictures on either side.
    const bool follows_end = std::exchange(sequence_ended_, false);
    if (is_entry && !is_idr && (follows_end || unit.type != kHevcCra)) flags |= kIrregular;
    if (is_idr && discards_earlier && sequence->format.may_reorder) flags |= kIrregular;
    bits.skip(picture.extra_slice_bits), bits.golomb(2);
    if (picture.has_output_flag && !bits.flag()) flags |= kIrregular;
    bits.skip(2 * sequence->separate_planes);
    if (is_idr) restart_order();
    const bool is_anchor = unit.is_reference && unit.temporal_layer == 0 && (is_entry || unit.type < kHevcFirstLeading);
    count_order(is_idr ? 0 : bits.bits(sequence->order_bits), sequence->order_bits, is_anchor);
    const auto found = hevc_references_.take({current_.facts.order, is_entry, is_idr, is_anchor}, *sequence, bits);
    if (found.lacks_reference) flags |= kLacksReference;
    current_.frame = found.frame;
    return true;
  }

  // Leaves a gap that no count of the previous sequence, and no negative one of the next, can reach.
  void restart_order() {
    constexpr int kGapBits = 18;
    last_order = ((last_order >> kGapBits) + 2) << kGapBits;
  }

  // A slice gives the low bits of its count; the rest follows from being near the last anchor picture's.
  void count_order(int64_t low_bits, uint32_t bit_count, bool is_anchor) {
    const int64_t modulus = int64_t{1} << bit_count;
    int64_t step = (low_bits - last_order) & (modulus - 1);
    if (step > modulus / 2) step -= modulus;
    current_.facts.order = last_order + step;
    if (is_anchor || last_order == 0) last_order += step;  // an inspector may start in the middle of a group
  }

  Codec codec_;
  size_t length_size_;
  std::map<std::pair<Kind, uint32_t>, Buffer> headers_;
  std::map<uint32_t, SequenceSet> sequences_;
  std::map<uint32_t, PictureSet> pictures_;
  std::optional<SequenceFormat> format_;
  uint32_t active_id_ = 0;
  bool headers_changed_ = false;
  bool sequence_ended_ = false;
  H264References h264_references_;
  HevcReferences hevc_references_;
  int64_t first_unharmed_ = INT64_MIN;  // an order count
  Packet current_;
};

// ISO/IEC 14496-15, 5.3.2 and 8.3.2.
void read_record(Codec codec, ByteReader record, Configuration& configuration) {
  const auto read_units = [&](uint64_t count) {
    while (count-- > 0 && record.ok()) append_unit(configuration.headers, record.take(record.big_endian(2)));
  };
  record.take(codec == Codec::kH264 ? 4 : 21);
  configuration.length_size = (record.big_endian(1) & 3) + 1;
  if (codec == Codec::kH264) {
    read_units(record.big_endian(1) & 31);
    read_units(record.big_endian(1));
  } else {
    for (uint64_t arrays = record.big_endian(1); arrays > 0; --arrays) record.take(1), read_units(record.big_endian(2));
  }
}

}  // namespace

std::unique_ptr<Inspector> make_nal_inspector(Codec codec, size_t length_size, Bytes headers) {
  return std::make_unique<NalInspector>(codec, length_size, headers);
}

Configuration read_configuration(Codec codec, Bytes record) {
  Configuration configuration;
  if (codec == Codec::kAv1) {
    const bool is_record = !record.empty() && record[0] >= 0x80;
    append(configuration.headers, record.subspan(is_record ? std::min<size_t>(4, record.size()) : 0));
  }
  if (!has_parameter_sets(codec)) return configuration;
  const bool has_start_codes = record.size() < 4 || (record[0] == 0 && record[1] == 0 && record[2] <= 1);
  if (!has_start_codes) read_record(codec, ByteReader(record), configuration);
  const NalInspector inspector(codec, 0, has_start_codes ? record : configuration.headers);
  configuration.headers = inspector.headers();
  configuration.format = inspector.format(), configuration.messages = inspector.messages;
  return configuration;
}

}  // namespace torchvid
