// The audits of AVI, WebP, MP4, FLV, MPEG-PS, Ogg, ASF and APNG, each of which is a plain chain of units.
#include "parse/audit.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <utility>

#include "parse/mp4.h"

namespace torchvid {
namespace {

using Verdict = std::optional<Seam::Kind>;

constexpr int64_t kLargestUnit = int64_t{1} << 56;
constexpr int64_t kId3Size = 128;  // of the tag that some programs append to any file

Verdict verdict_if(bool condition, Seam::Kind kind) { return condition ? Verdict(kind) : std::nullopt; }

// Microsoft's RIFF, as AVI and WebP use it.
class RiffAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr int64_t kHeader = 8, kListHeader = 12;
    ByteReader reader(start);
    const std::string_view name = as_text(reader.take(4));
    if (position_ >= riff_end_ && name != "RIFF") return bytes_left();
    const int64_t size = reader.little_endian(4), end = position_ + kHeader + size;
    if (!reader.ok()) return 0;
    const std::string_view type = as_text(reader.take(4));
    const bool is_sized = size > 4 && size < UINT32_MAX;  // not so if it was written to a pipe, or never closed
    if (name == "RIFF") riff_end_ = is_sized ? end : file_size_, has_index_ = false;
    if (name == "RIFF" && type == "WEBP") return packets_end_ = riff_end_, bytes_left();
    if (name == "LIST" && type == "movi") packets_end_ = is_sized ? end : file_size_;
    if (name == "RIFF" || (name == "LIST" && (type == "movi" || type == "rec "))) return kListHeader;
    is_at_packet_ = names_a_packet(name);
    if (name == "idx1") has_index_ = end <= file_size_, packets_end_ = std::min(packets_end_, position_);
    const bool is_among_packets = position_ < packets_end_;
    if (is_among_packets && end > packets_end_ && packets_end_ != file_size_) return 0;
    const bool is_known = is_at_packet_ || name == "idx1" || name == "JUNK" || name == "LIST";
    const auto is_text = [](char c) { return c > 0 && std::isprint(c); };
    const bool is_index = name.starts_with("ix") || name.ends_with("ix");
    const bool may_be_other = (!junk_ || junk_->size == 1) && (is_index || !is_among_packets);
    // The byte that should pad an odd size is left to count as junk, since some writers leave it out.
    return is_known || (may_be_other && std::ranges::all_of(name, is_text)) ? kHeader + size : 0;
  }

  static bool names_a_packet(std::string_view name) {
    constexpr std::string_view kKinds[] = {"dc", "db", "wb", "pc", "tx", "sb", "__"};
    return name[0] == '0' && name[1] >= '0' && name[1] <= '9' && std::ranges::count(kKinds, name.substr(2));
  }

  Verdict judge(const Junk& junk, bool is_last) override {
    constexpr int64_t kSmallestChunk = 8;
    const bool is_among_packets = junk.offset < packets_end_ || (is_at_packet_ && !is_last);
    if (junk.size < kSmallestChunk || !is_among_packets) return std::nullopt;
    return is_last && packets_end_ == file_size_ && (!junk.noise || junk.size <= kId3Size + 1) ? Seam::kDoubt
                                                                                               : Seam::kLoss;
  }

  Verdict judge_end(bool overruns) override {
    constexpr int64_t kMiscountedHeader = 8;
    if (packets_end_ > file_size_ + 1 || (overruns && is_at_packet_)) return Seam::kCut;
    return verdict_if(riff_end_ > file_size_ + kMiscountedHeader && !has_index_, Seam::kShort);
  }

  int64_t riff_end_ = 0, packets_end_ = 0;
  bool has_index_ = false, is_at_packet_ = false;
};

// ISO/IEC 14496-12, 4.2 and 8.16.3.
class BoxAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr int64_t kReferenceSize = 12;
    ByteReader reader(start);
    const uint64_t stated = reader.big_endian(4);
    if (position_ + kReferenceSize <= references_end_) return indexed_end_ += stated & INT32_MAX, kReferenceSize;
    const std::string_view name = as_text(reader.take(4));
    const int64_t size = stated == 1 ? std::min<uint64_t>(reader.big_endian(8), kLargestUnit)
                         : stated    ? stated
                                     : bytes_left();
    if (!reader.ok() || size < 8 || !is_box_name(name) || (junk_ && name != "moof")) return 0;
    last_name_ = name;
    is_fragmented_ |= name == "moof";
    if (name != "sidx") return size;
    const size_t width = reader.big_endian(1) ? 8 : 4;
    reader.take(11 + width);
    const int64_t gap = std::min<uint64_t>(reader.big_endian(width), kLargestUnit);
    const int64_t count = reader.big_endian(4) & 0xffff, header = start.size() - reader.rest().size();
    if (!reader.ok() || header + count * kReferenceSize != size) return size;
    references_end_ = position_ + size, indexed_end_ = references_end_ + gap;
    return header;
  }

  // Only fragmented files can lose packets to junk between boxes. In the others, the moov box locates every sample.
  Verdict judge(const Junk& junk, bool is_last) override {
    const bool is_harmless = !junk.noise || last_name_ == "mfra" || junk.size == kId3Size;
    const bool may_be_trailer = is_last && junk.offset >= indexed_end_ && is_harmless;
    return verdict_if(is_fragmented_ && !may_be_trailer, junk.size < 8 ? Seam::kDoubt : Seam::kLoss);
  }

  Verdict judge_end(bool overruns) override {
    if (indexed_end_ > file_size_ || last_name_ == "moof" || (overruns && last_name_ == "mdat")) return Seam::kCut;
    return verdict_if(overruns && is_fragmented_, last_name_ == "mfra" ? Seam::kShort : Seam::kCut);
  }

  std::string last_name_;
  int64_t references_end_ = 0, indexed_end_ = 0;  // of the last segment index's entries, and of what they describe
  bool is_fragmented_ = false;
};

// Adobe's Flash Video File Format Specification 10.1, annex E. A unit is a tag, after the size of the one before.
class FlvAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr int64_t kSizeField = 4, kHeader = kSizeField + 11, kAudio = 8, kVideo = 9, kScript = 18;
    for (const size_t skip : {0, 4}) {  // recordings may be joined
      if (as_text(start).substr(std::min(skip, start.size())).starts_with("FLV\1")) return skip + 9;
    }
    ByteReader reader(start);
    const int64_t earlier_size = reader.big_endian(4), type = reader.big_endian(1) & 31, size = reader.big_endian(3);
    reader.take(4);  // time
    const int64_t stream = reader.big_endian(3);
    if (!junk_ && bytes_left() <= kSizeField) return bytes_left();
    if (type != kAudio && type != kVideo && type != kScript) return 0;
    if (!reader.ok()) return junk_ ? 0 : kHeader;
    if (junk_ && (stream != 0 || earlier_size >> 24 || size == 0 || kHeader + size > bytes_left())) return 0;
    if (type == kScript && !stated_size_)
      read_stated_size(reader.rest().first(std::min<size_t>(size, reader.rest().size())));
    return kHeader + size;
  }

  void read_stated_size(Bytes script) {
    constexpr std::string_view kKey("\0\10filesize\0", 11);
    const size_t at = as_text(script).find(kKey);
    if (at == std::string_view::npos) return;
    const uint64_t bits = ByteReader(script.subspan(at + kKey.size())).big_endian(8);
    // Comparing the bits rejects huge and negative values and NaN, which -ffinite-math-only hides from a float test.
    if (bits < std::bit_cast<uint64_t>(double{kLargestUnit})) stated_size_ = std::bit_cast<double>(bits);
  }

  Verdict judge(const Junk& junk, bool is_last) override {
    return is_last && junk.offset + 4 >= stated_size_ ? Seam::kDoubt : Seam::kLoss;
  }

  Verdict judge_end(bool overruns) override { return verdict_if(overruns || stated_size_ > file_size_, Seam::kCut); }

  int64_t stated_size_ = 0;
};

// ITU-T H.222.0, 2.5.3. Video CDs pad their sectors with zeros.
class ProgramAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr uint64_t kEnd = 0x1b9, kPack = 0x1ba, kLastStream = 0x1ff;
    ByteReader reader(start);
    const uint64_t code = reader.big_endian(4);
    if (code < kEnd || code > kLastStream) return 0;
    if (code == kEnd) return 4;
    if (code != kPack) return 6 + reader.big_endian(2);
    const bool is_mpeg1 = reader.big_endian(1) >> 6 == 0;
    reader.take(8);
    return is_mpeg1 ? 12 : 14 + (reader.big_endian(1) & 7);
  }

  Verdict judge(const Junk& junk, bool is_last) override { return junk.noise && !is_last ? Seam::kLoss : Seam::kDoubt; }

  Verdict judge_end(bool overruns) override { return verdict_if(overruns, Seam::kLoss); }
};

// RFC 3533, 6.
class OggAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr int64_t kHeader = 27;
    ByteReader reader(start);
    if (as_text(reader.take(4)) != "OggS") return 0;
    reader.take(kHeader - 5);
    const int64_t segments = reader.big_endian(1);
    int64_t size = kHeader + segments;
    for (const uint8_t segment : reader.take(segments)) size += segment;
    if (size > std::ssize(start)) return size;
    if (!matches_checksum(start.first(size))) return 0;
    open_streams_ += (start[5] >> 1 & 1) - (start[5] >> 2 & 1);  // its first page, and its last
    return size;
  }

  static bool matches_checksum(Bytes page) {
    constexpr size_t kField = 22, kFieldSize = 4;
    static const auto kRemainders = [] {
      std::array<uint32_t, 256> table;
      for (uint32_t byte = 0; byte < table.size(); ++byte) {
        uint32_t& value = table[byte] = byte << 24;
        for (int bit = 0; bit < 8; ++bit) value = value << 1 ^ (value >> 31) * 0x04c11db7;
      }
      return table;
    }();
    uint32_t sum = 0;
    for (size_t at = 0; at < page.size(); ++at)
      sum = sum << 8 ^ kRemainders[sum >> 24 ^ (at - kField < kFieldSize ? 0 : page[at])];
    return sum == ByteReader(page.subspan(kField)).little_endian(kFieldSize);
  }

  Verdict judge(const Junk& junk, bool is_last) override {
    return verdict_if(open_streams_ != 0, is_last && !junk.noise ? Seam::kDoubt : Seam::kLoss);
  }

  Verdict judge_end(bool overruns) override { return verdict_if(overruns, Seam::kCut); }

  int64_t open_streams_ = 0;
};

// Microsoft's Advanced Systems Format, 3.1, 3.2 and 5. Its packets are all of one size, and start alike.
class AsfAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr uint64_t kHeaderObject = 0x75b22630, kFileProperties = 0x8cabdca1, kData = 0x75b22636;  // GUIDs' starts
    constexpr int64_t kObjectHeader = 24, kHeaderObjectHeader = 30, kDataHeader = 50, kIsBroadcast = 1;
    if (packets_end_) return position_ < packets_end_ ? measure_packet(start) : bytes_left();
    ByteReader reader(start);
    const uint64_t id = reader.little_endian(4);
    reader.take(12);
    const int64_t size = std::clamp<uint64_t>(reader.little_endian(8), kObjectHeader, kLargestUnit);
    if (id == kHeaderObject) return kHeaderObjectHeader;
    if (id == kFileProperties) {
      reader.take(64);
      is_sized_ = !(reader.little_endian(4) & kIsBroadcast), packet_size_ = reader.little_endian(4);
    }
    if (id != kData) return size;
    packets_end_ = position_ + (is_sized_ && packet_size_ ? size : 1);
    return kDataHeader;
  }

  int64_t measure_packet(Bytes start) {
    if (!first_byte_) first_byte_ = start[0];
    constexpr uint8_t kUsualErrorCorrection = 0x82;
    if (first_byte_ == kUsualErrorCorrection && start[0] != first_byte_) seams.push_back({position_, Seam::kLoss});
    return packet_size_;
  }

  Verdict judge(const Junk&, bool) override { return std::nullopt; }

  Verdict judge_end(bool) override { return verdict_if(packets_end_ > file_size_, Seam::kCut); }

  int64_t packets_end_ = 0, packet_size_ = 0;
  bool is_sized_ = false;
  std::optional<uint8_t> first_byte_;
};

// The PNG specification, third edition, 5.3 and 11.3.6.
class ApngAudit : public Audit {
  using Audit::Audit;

  int64_t measure(Bytes start) override {
    constexpr int64_t kSignature = 8, kFraming = 12;
    if (position_ == 0) return kSignature;
    if (last_name_ == "IEND") return bytes_left();
    ByteReader reader(start);
    const int64_t size = reader.big_endian(4);
    const std::string_view name = as_text(reader.take(4));
    if (!reader.ok()) return bytes_left();
    const auto is_letter = [](char c) { return c > 0 && std::isalpha(c); };
    if (junk_ ? name != "fcTL" : !std::ranges::all_of(name, is_letter)) return 0;
    if (name == "acTL") frames_to_come_ = reader.big_endian(4);
    frames_to_come_ -= name == "fcTL", last_name_ = name;
    return size + kFraming;
  }

  Verdict judge(const Junk&, bool) override { return Seam::kLoss; }

  Verdict judge_end(bool overruns) override {
    if (last_name_ == "IEND") return std::nullopt;
    return frames_to_come_ > 0 || overruns || last_name_ == "fcTL" ? Seam::kCut : Seam::kShort;
  }

  std::string last_name_;
  int64_t frames_to_come_ = 0;
};

}  // namespace

int64_t Audit::take(Bytes window) {
  const int64_t start = position_, stop = start + window.size();
  if (start >= file_size_) return file_size_;
  while (position_ < (stop < file_size_ ? stop - int64_t{kLookahead} + 1 : file_size_)) {
    const Bytes rest = window.subspan(position_ - start);
    if (const int64_t length = measure(rest)) {
      end_junk(false), position_ += length;
    } else {
      if (!junk_) junk_ = Junk{position_};
      junk_->noise += rest[0] != 0 && rest[0] != 0xff;
      ++junk_->size, ++position_;
    }
  }
  if (position_ < file_size_) return position_;
  end_junk(true);
  if (const auto kind = judge_end(position_ > file_size_)) seams.push_back({file_size_, *kind});
  return file_size_;
}

void Audit::end_junk(bool is_last) {
  const auto junk = std::exchange(junk_, std::nullopt);
  if (const auto kind = junk ? judge(*junk, is_last) : std::nullopt) seams.push_back({junk->offset, *kind});
}

std::unique_ptr<Audit> make_audit(std::string_view container, int64_t file_size, int64_t stream_id) {
  if (container.starts_with("matroska")) return make_matroska_audit(file_size);
  if (container == "mpegts") return make_transport_audit(file_size, stream_id);
  if (container.starts_with("mov,")) return std::make_unique<BoxAudit>(file_size);
  if (container == "avi" || container == "webp_anim") return std::make_unique<RiffAudit>(file_size);
  if (container == "flv" || container == "live_flv") return std::make_unique<FlvAudit>(file_size);
  if (container == "mpeg") return std::make_unique<ProgramAudit>(file_size);
  if (container == "ogg") return std::make_unique<OggAudit>(file_size);
  if (container == "asf") return std::make_unique<AsfAudit>(file_size);
  if (container == "apng") return std::make_unique<ApngAudit>(file_size);
  return nullptr;
}

}  // namespace torchvid
