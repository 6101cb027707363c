// Microsoft's AVI RIFF format, without the OpenDML extensions.
#include <algorithm>
#include <cmath>
#include <string_view>

#include "parse/listing.h"

namespace torchvid {
namespace {

using Name = std::string_view;

Bytes part(Bytes bytes, size_t offset, size_t size) {
  expect(offset + size <= bytes.size());
  return bytes.subspan(offset, size);
}

int64_t field(Bytes bytes, size_t offset, size_t width = 4) {
  int64_t value = 0;
  for (int shift = 0; const int64_t byte : part(bytes, offset, width)) value |= byte << shift, shift += 8;
  return value;
}

Name name_at(Bytes bytes, size_t offset) { return {reinterpret_cast<const char*>(part(bytes, offset, 4).data()), 4}; }

// A list is visited under the name of its type.
template <typename Visit>
void for_each_chunk(Bytes parent, Visit visit) {
  for (size_t at = 0; at < parent.size();) {
    const Name name = name_at(parent, at);
    const Bytes body = part(parent, at + 8, field(parent, at + 4));
    at += 8 + body.size() + body.size() % 2;
    if (name == "RIFF" || name == "LIST") {
      const Name type = name_at(body, 0);
      visit(type, body.subspan(4));
    } else if (name != "JUNK") {
      visit(name, body);
    }
  }
}

Codec codec_tagged(Name tag) {
  for (const Name each : {"XVID", "xvid", "FMP4", "DIVX", "divx", "DX50", "MP4V", "mp4v"})
    if (tag == each) return Codec::kMpeg4;
  for (const Name each : {"H264", "h264", "X264", "x264", "avc1"})
    if (tag == each) return Codec::kH264;
  if (tag == "VP80") return Codec::kVp8;
  expect(tag == "VP90");
  return Codec::kVp9;
}

class Lister {
 public:
  explicit Lister(Bytes file) : file_(file) {}

  Listing list() {
    for_each_chunk(file_, [&](Name form, Bytes content) {
      expect(form == "AVI " && streams_ == 0);
      for_each_chunk(content, [&](Name name, Bytes body) {
        if (name == "hdrl") return read_headers(body);
        if (name == "movi") return read_packets(body);
        if (name == "idx1") return check_index(body);
        expect(name == "INFO");
      });
    });
    expect(is_indexed_ && !listing_.spans.empty());
    listing_.track.bit_rate = bit_rate();
    return std::move(listing_);
  }

 private:
  void read_headers(Bytes headers) {
    constexpr int64_t kMustUseIndex = 0x20;
    expect(streams_ == 0);
    for_each_chunk(headers, [&](Name name, Bytes body) {
      if (name == "strl") return read_stream(body);
      expect(name == "odml" || (name == "avih" && !(field(body, 12) & kMustUseIndex)));
    });
    expect(listing_.track.codec != Codec::kOther && streams_ <= 10);
  }

  void read_stream(Bytes stream) {
    const bool is_video = name_at(stream, 8) == "vids";
    expect(name_at(stream, 0) == "strh" && (is_video || name_at(stream, 8) == "auds"));
    for_each_chunk(stream, [&](Name name, Bytes body) {
      expect(name == "strh" || name == "strf" || name == "strn" || name == "vprp");
      if (is_video && name == "strh") read_timing(body);
      if (is_video && name == "strf") read_format(body);
      if (is_video && name == "vprp") read_aspect(body);
    });
    ++streams_;
  }

  void read_timing(Bytes header) {
    ListedTrack& track = listing_.track;
    expect(track.tick_numerator == 0);
    track.stream_index = streams_;
    track.tick_numerator = track.period_numerator = field(header, 20);
    track.tick_denominator = track.period_denominator = field(header, 24);
    track.frame_count = field(header, 32);
    const int64_t start = field(header, 28);
    expect(track.tick_numerator > 0 && track.tick_denominator > 0 && start == 0 && track.frame_count > 0);
  }

  void read_format(Bytes format) {
    constexpr size_t kBitmapHeader = 40;
    constexpr int64_t kLongestSide = 1 << 16, kDeepestPalette = 8;
    ListedTrack& track = listing_.track;
    track.width = field(format, 4), track.height = field(format, 8);
    track.bits_per_coded_sample = field(format, 14, 2);
    track.codec_tag = field(format, 16), track.codec = codec_tagged(name_at(format, 16));
    expect(track.width <= kLongestSide && track.height <= kLongestSide && format.size() >= kBitmapHeader);
    expect(track.bits_per_coded_sample > kDeepestPalette);
    const size_t stated = field(format, 0);
    const bool is_padded = stated % 2 && stated + 1 == format.size();
    listing_.configuration = format.subspan(kBitmapHeader);
    if (is_padded)
      listing_.configuration = part(format, kBitmapHeader, std::max(stated, kBitmapHeader) - kBitmapHeader);
  }

  void read_aspect(Bytes properties) {
    listing_.track.pixel_width = field(properties, 22, 2) * field(properties, 28);
    listing_.track.pixel_height = field(properties, 20, 2) * field(properties, 24);
  }

  void read_packets(Bytes packets) {
    expect(chunks_.empty() && streams_ > 0);
    for_each_chunk(packets, [&](Name name, Bytes body) {
      const int64_t stream = name[1] - '0';
      const bool is_video = stream == listing_.track.stream_index;
      expect(name[0] == '0' && stream >= 0 && stream < streams_);
      expect(is_video ? name.ends_with("dc") || name.ends_with("db") : name.ends_with("wb"));
      chunks_.push_back({name, body});
      if (!is_video) return;
      expect(!body.empty());  // FFmpeg guesses the rate of a stream that skips frames
      listing_.ticks.push_back(listing_.spans.size());
      listing_.durations.push_back(1);
      listing_.spans.push_back({body.data() - file_.data(), std::ssize(body)});
    });
  }

  // FFmpeg may follow the index, so it must name the same chunks. Its offsets count from an origin of its own.
  void check_index(Bytes index) {
    constexpr size_t kEntry = 16;
    expect(index.size() == chunks_.size() * kEntry);
    for (size_t at = 0; const auto& [name, body] : chunks_) {
      expect(name_at(index, at) == name && field(index, at + 12) == std::ssize(body));
      expect(field(index, at + 8) - field(index, 8) == body.data() - chunks_[0].second.data());
      at += kEntry;
    }
    is_indexed_ = !chunks_.empty();
  }

  // FFmpeg states one only where packets make up nine tenths of the file.
  int64_t bit_rate() const {
    int64_t total = 0, video = 0;
    for (const auto& [name, body] : chunks_) total += body.size();
    for (const Span& span : listing_.spans) video += span.size;
    const int64_t last = chunks_.back().second.data() - file_.data() - 8, ticks = listing_.ticks.back();
    if (last < std::ssize(file_) * 9 / 10 || total * 9 / 10 > last || total < last * 9 / 10 || ticks == 0) return 0;
    return std::llround(8.0 * video * listing_.track.tick_denominator / ticks / listing_.track.tick_numerator);
  }

  Bytes file_;
  Listing listing_;
  std::vector<std::pair<Name, Bytes>> chunks_;
  int64_t streams_ = 0;
  bool is_indexed_ = false;
};

}  // namespace

std::optional<Listing> list_avi(Bytes file) try { return Lister(file).list(); } catch (const Unusual&) {
  return std::nullopt;
}

}  // namespace torchvid
