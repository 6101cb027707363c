// Microsoft's AVI RIFF format, with the OpenDML extensions.
#include <algorithm>
#include <cmath>
#include <deque>
#include <string_view>
#include <utility>

#include "parse/listing.h"

namespace torchvid {
namespace {

using Name = std::string_view;

constexpr int64_t kChunkHeader = 8, kIndexHeader = 24;

Bytes part(Bytes bytes, size_t offset, size_t size) {
  expect(offset + size <= bytes.size());
  return bytes.subspan(offset, size);
}

int64_t field(Bytes bytes, size_t offset, size_t width = 4) {
  return ByteReader(part(bytes, offset, width)).little_endian(width);
}

Name name_at(Bytes bytes, size_t offset) { return as_text(part(bytes, offset, 4)); }

// A 64-bit field, which must be a place in the file.
int64_t offset_at(Bytes bytes, size_t offset, int64_t file_size) {
  expect(field(bytes, offset + 7, 1) == 0 && field(bytes, offset, 7) < file_size);
  return field(bytes, offset, 7);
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

// FFmpeg may follow an index rather than the chunks, so the file is ordinary only if the two agree. Each chunk is
// queued here when it is met, and taken off when an index names it. Both queues must end up empty.
struct Stream {
  std::deque<Span> chunks;
  std::deque<int64_t> indexes;  // where the super index says that the stream's ix## chunks lie
};

class Lister {
 public:
  Lister(ByteSource& file, const PacketVisitor& visit) : file_(file), visit_(visit) {}

  Listing list() {
    for_each_chunk({0, file_.size()}, [&](Name name, Span body) {
      if (name == "RIFFAVIX") return read_extension(body);
      expect(name == "RIFFAVI " && body.offset == kChunkHeader + 4);
      read_first_part(body);
    });
    expect(!listing_.spans.empty());
    for (const Stream& stream : streams_) expect(stream.chunks.empty() && stream.indexes.empty());
    listing_.track.bit_rate = bit_rate();
    return std::move(listing_);
  }

 private:
  // Says where each body lies, without fetching it. The name of a list includes its type, as in "LISTmovi".
  template <typename Visit>
  void for_each_chunk(Span parent, Visit visit) {
    constexpr int64_t kListHeader = 12, kMostHeaderPadding = 1'000'000;  // at more, FFmpeg gives up on the headers
    for (int64_t at = parent.offset, end = at + parent.size; at < end;) {
      const Bytes header = file_.at(at, std::min(kListHeader, end - at));
      const Span body{at + kChunkHeader, field(header, 4)};
      expect(body.size <= end - body.offset);
      at = body.offset + body.size + body.size % 2;
      char name[8];  // outlives `header`
      const Name id(name, name_at(header, 0).copy(name, 4));
      if (id == "RIFF" || id == "LIST") {
        expect(body.size >= 4);
        name_at(header, kChunkHeader).copy(name + 4, 4);
        visit(Name(name, 8), Span{body.offset + 4, body.size - 4});
      } else if (id == "JUNK") {
        expect(is_past_headers_ || body.size <= kMostHeaderPadding);
      } else {
        visit(id, body);
      }
    }
  }

  // An index grows with the file, so it is fetched a piece at a time.
  template <typename Visit>
  void for_each_entry(Span entries, int64_t entry_size, Visit visit) {
    const int64_t most = 4096 * entry_size;
    expect(entries.size % entry_size == 0);
    for (int64_t done = 0; done < entries.size; done += most) {
      const Bytes piece = file_.at(entries.offset + done, std::min(most, entries.size - done));
      for (size_t at = 0; at < piece.size(); at += entry_size) visit(piece.subspan(at, entry_size));
    }
  }

  Bytes fetch(Span header) {
    expect(header.size <= kLargestListedHeader);
    return file_.at(header.offset, header.size);
  }

  void read_first_part(Span content) {
    for_each_chunk(content, [&](Name name, Span body) {
      if (name == "LISThdrl") return read_headers(body);
      if (name == "LISTmovi") return expect(!is_past_headers_), read_packets(body);
      if (name == "idx1") return is_open_dml_ ? void() : check_old_index(body);  // FFmpeg prefers OpenDML's
      expect(name == "LISTINFO");
      has_late_tags_ = is_past_headers_;
    });
  }

  // A later part of an OpenDML file. FFmpeg reaches it by searching byte by byte for the name of a packet's chunk, so
  // files where tags or this part's size field could look like such a name are left to it.
  void read_extension(Span content) {
    expect(is_open_dml_ && is_past_headers_ && !has_late_tags_);
    for (int64_t size = content.size + 4; size > 0; size >>= 8) expect(!stream_numbered(size, size >> 8));
    for_each_chunk(content, [&](Name name, Span body) { expect(name == "LISTmovi"), read_packets(body); });
  }

  void read_headers(Span headers) {
    constexpr int64_t kMustUseIndex = 0x20;
    expect(streams_.empty());
    for_each_chunk(headers, [&](Name name, Span body) {
      if (name == "LISTstrl") return read_stream(body);
      // FFmpeg takes the frame count from the stream's header, and ignores the one here.
      if (name == "LISTodml") return for_each_chunk(body, [](Name inner, Span) { expect(inner == "dmlh"); });
      expect(name == "avih" && !(field(fetch(body), 12) & kMustUseIndex));
    });
    expect(listing_.track.codec != Codec::kOther);
  }

  void read_stream(Span stream) {
    constexpr size_t kMostStreams = 10;
    const Bytes start = fetch({stream.offset, std::min(stream.size, kChunkHeader + 4)});
    const bool is_video = name_at(start, 8) == "vids";
    expect(name_at(start, 0) == "strh" && (is_video || name_at(start, 8) == "auds") && streams_.size() < kMostStreams);
    streams_.emplace_back();
    listing_.track.has_audio |= !is_video;
    for_each_chunk(stream, [&](Name name, Span body) {
      if (name == "indx") return read_super_index(body);
      expect(name == "strh" || name == "strf" || name == "strn" || name == "vprp");
      if (is_video && name == "strh") read_timing(fetch(body));
      if (is_video && name == "strf") read_format(fetch(body));
      if (is_video && name == "vprp") read_aspect(fetch(body));
    });
  }

  void read_timing(Bytes header) {
    ListedTrack& track = listing_.track;
    expect(track.tick_numerator == 0);
    track.stream_index = streams_.size() - 1;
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
    expect(track.codec == Codec::kOther);
    track.width = field(format, 4), track.height = field(format, 8);
    track.bits_per_coded_sample = field(format, 14, 2);
    track.codec_tag = field(format, 16), track.codec = codec_tagged(name_at(format, 16));
    expect(track.width <= kLongestSide && track.height <= kLongestSide && format.size() >= kBitmapHeader);
    expect(track.bits_per_coded_sample > kDeepestPalette);
    const size_t stated = field(format, 0);
    const bool is_padded = stated % 2 && stated + 1 == format.size();
    const size_t end = is_padded ? std::max(stated, kBitmapHeader) : format.size();
    append(listing_.configuration, part(format, kBitmapHeader, end - kBitmapHeader));
  }

  void read_aspect(Bytes properties) {
    listing_.track.pixel_width = field(properties, 22, 2) * field(properties, 28);
    listing_.track.pixel_height = field(properties, 20, 2) * field(properties, 24);
  }

  void read_packets(Span packets) {
    constexpr size_t kMostUnindexed = 1 << 22;  // of a stream; bounds the memory
    expect(!streams_.empty());
    is_past_headers_ = true;
    for_each_chunk(packets, [&](Name name, Span body) {
      if (name.starts_with("ix")) return check_standard_index(name, body);
      Stream& stream = stream_of(name);
      expect(stream.chunks.size() < kMostUnindexed);
      stream.chunks.push_back(body);
      if (!first_chunk_) first_chunk_ = body.offset;
      if (body.size) last_chunk_ = body.offset, total_size_ += body.size;
      if (!is_video(stream)) return;
      expect(body.size > 0);  // FFmpeg guesses the rate of a stream that skips frames
      expect(body.size <= kLargestListedPacket);
      listing_.ticks.push_back(listing_.spans.size());
      listing_.durations.push_back(1);
      listing_.spans.push_back(body);
      visit_(listing_, file_.at(body.offset, body.size));
    });
  }

  Stream* stream_numbered(uint8_t tens, uint8_t units) {
    return tens == '0' && units >= '0' && units - '0' < std::ssize(streams_) ? &streams_[units - '0'] : nullptr;
  }

  // From the name of a packet's chunk.
  Stream& stream_of(Name name) {
    Stream* stream = stream_numbered(name[0], name[1]);
    expect(stream && (is_video(*stream) ? name.ends_with("dc") || name.ends_with("db") : name.ends_with("wb")));
    return *stream;
  }

  bool is_video(const Stream& stream) const {
    return listing_.track.tick_numerator > 0 && &stream == &streams_[listing_.track.stream_index];
  }

  static void check_entry(Stream& stream, int64_t offset, int64_t size) {
    expect(!stream.chunks.empty() && stream.chunks.front().offset == offset && stream.chunks.front().size == size);
    stream.chunks.pop_front();
  }

  // The idx1 chunk. Writers differ on what its offsets count from, so the first entry is taken to name the first chunk.
  void check_old_index(Span index) {
    constexpr int64_t kEntry = 16;
    std::optional<int64_t> origin;
    expect(is_past_headers_ && !std::exchange(has_old_index_, true));
    for_each_entry(index, kEntry, [&](Bytes entry) {
      if (!origin) origin = first_chunk_ - field(entry, 8);
      check_entry(stream_of(name_at(entry, 0)), *origin + field(entry, 8), field(entry, 12));
    });
  }

  struct Index {
    Stream& stream;
    int64_t origin;
    Span entries;  // those in use
  };

  // The header that both of OpenDML's kinds of index share.
  Index read_index(Span index, int64_t type, int64_t entry_size) {
    const Bytes header = fetch({index.offset, std::min(index.size, kIndexHeader)});
    const bool is_of_fields = field(header, 2, 1);
    expect(field(header, 0, 2) * 4 == entry_size && !is_of_fields && field(header, 3, 1) == type);
    const Span entries{index.offset + kIndexHeader, field(header, 4) * entry_size};
    expect(kIndexHeader + entries.size <= index.size && index.size % 2 == 0);
    return {stream_of(name_at(header, 8)), offset_at(header, 12, file_.size()), entries};
  }

  void read_super_index(Span body) {
    constexpr int64_t kOfIndexes = 0, kEntry = 16;
    const Index index = read_index(body, kOfIndexes, kEntry);
    expect(&index.stream == &streams_.back() && index.stream.indexes.empty() && body.size <= kLargestListedHeader);
    for_each_entry(index.entries, kEntry,
                   [&](Bytes entry) { index.stream.indexes.push_back(offset_at(entry, 0, file_.size())); });
    is_open_dml_ = true;
  }

  // An ix## chunk, which must come after the chunks that it names.
  void check_standard_index(Name name, Span body) {
    constexpr int64_t kOfChunks = 1, kEntry = 8, kNotKeyframe = int64_t{1} << 31;
    const Index index = read_index(body, kOfChunks, kEntry);
    Stream& stream = index.stream;
    expect(stream_numbered(name[2], name[3]) == &stream);
    expect(!stream.indexes.empty() && stream.indexes.front() == body.offset - kChunkHeader);
    stream.indexes.pop_front();
    for_each_entry(index.entries, kEntry, [&](Bytes entry) {
      check_entry(stream, index.origin + field(entry, 0), field(entry, 4) & ~kNotKeyframe);
    });
  }

  // FFmpeg states one only where packets make up nine tenths of the file.
  int64_t bit_rate() const {
    int64_t video = 0;
    for (const Span& span : listing_.spans) video += span.size;
    const int64_t total = total_size_, last = last_chunk_ - kChunkHeader, ticks = listing_.ticks.back();
    if (last < file_.size() * 9 / 10 || total * 9 / 10 > last || total < last * 9 / 10 || ticks == 0) return 0;
    return std::llround(8.0 * video * listing_.track.tick_denominator / ticks / listing_.track.tick_numerator);
  }

  ByteSource& file_;
  const PacketVisitor& visit_;
  Listing listing_;
  std::vector<Stream> streams_;
  int64_t first_chunk_ = 0, last_chunk_ = 0;  // where their bodies lie; the last is the last that is not empty
  int64_t total_size_ = 0;                    // of the packets of all streams
  bool is_past_headers_ = false, is_open_dml_ = false, has_old_index_ = false, has_late_tags_ = false;
};

}  // namespace

std::optional<Listing> list_avi(ByteSource& file, const PacketVisitor& visit) try {
  return Lister(file, visit).list();
} catch (const Unusual&) {
  return std::nullopt;
}

}  // namespace torchvid
