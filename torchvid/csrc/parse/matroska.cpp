#include <algorithm>
#include <string_view>
#include <utility>

#include "parse/ebml.h"
#include "parse/listing.h"

namespace torchvid {
namespace {

using namespace ebml;

constexpr int64_t kNanoseconds = 1'000'000'000, kLongestSide = 1 << 16;
// Enough packets for FFmpeg to guess a frame rate, and more than any codec reorders.
constexpr size_t kFewestPackets = 18;

struct Element {
  uint64_t id;
  Span body;
};

// `start` holds the first bytes of `room`, which is what remains of the parent.
Element read_element(Bytes start, Span room) {
  ByteReader reader(start);
  const auto header = read_header(reader);
  const int64_t length = start.size() - reader.rest().size(), most = room.size - length;
  expect(header && (header->size ? *header->size <= most : header->id == kSegment));
  return {header->id, {room.offset + length, header->size.value_or(most)}};
}

template <typename Visit>
void for_each_element(Bytes parent, Visit visit) {
  while (!parent.empty()) {
    const auto [id, body] = read_element(parent, {0, std::ssize(parent)});
    if (!is_filler(id)) visit(id, parent.subspan(body.offset, body.size));
    parent = parent.subspan(body.offset + body.size);
  }
}

// Says where each body lies, without fetching it.
template <typename Visit>
void for_each_element(ByteSource& file, Span parent, Visit visit) {
  constexpr int64_t kLongestHeader = 12;
  for (int64_t at = parent.offset, end = at + parent.size; at < end;) {
    const auto [id, body] = read_element(file.at(at, std::min(kLongestHeader, end - at)), {at, end - at});
    if (!is_filler(id)) visit(id, body);
    at = body.offset + body.size;
  }
}

int64_t integer(Bytes body, uint64_t limit = uint64_t{1} << 48) {
  const uint64_t value = ByteReader(body).big_endian(body.size());
  expect(!body.empty() && body.size() <= 8 && value <= limit);
  return value;
}

// Every element of `parent` must be one of these.
void expect_only(Bytes parent, std::initializer_list<uint64_t> ids) {
  for_each_element(parent, [&](uint64_t id, Bytes) { expect(std::ranges::find(ids, id) != ids.end()); });
}

std::optional<Bytes> child(Bytes parent, Id wanted) {
  std::optional<Bytes> found;
  for_each_element(parent, [&](uint64_t id, Bytes body) {
    if (id == wanted) expect(!found), found = body;
  });
  return found;
}

Bytes required(Bytes parent, Id id) {
  const auto body = child(parent, id);
  expect(body.has_value());
  return *body;
}

int64_t integer_or(Bytes parent, Id id, int64_t otherwise, uint64_t limit = kNanoseconds) {
  const auto body = child(parent, id);
  return body ? integer(*body, limit) : otherwise;
}

Codec codec_named(Bytes id) {
  const std::string_view name = as_text(id);
  if (name == "V_MPEG4/ISO/AVC") return Codec::kH264;
  if (name == "V_MPEGH/ISO/HEVC") return Codec::kHevc;
  if (name == "V_VP8") return Codec::kVp8;
  if (name == "V_VP9") return Codec::kVp9;
  if (name == "V_AV1") return Codec::kAv1;
  expect(name == "V_MPEG4/ISO/ASP");
  return Codec::kMpeg4;
}

void read_colour(Bytes colour, ListedTrack& track) {
  constexpr int64_t kReserved = 3, kLastCode = 22;
  track.range = integer_or(colour, kRange, 0, 2);
  track.primaries = integer_or(colour, kPrimaries, kUnspecifiedColour, kLastCode);
  track.transfer = integer_or(colour, kTransfer, kUnspecifiedColour, kLastCode);
  track.matrix = integer_or(colour, kMatrix, kUnspecifiedColour, kLastCode);
  expect(track.primaries && track.transfer);
  expect(track.primaries != kReserved && track.transfer != kReserved && track.matrix != kReserved);
}

void read_video(Bytes video, ListedTrack& track) {
  constexpr int64_t kPixels = 0, kUnknownUnit = 4;
  expect_only(video, {kPixelWidth, kPixelHeight, kDisplayWidth, kDisplayHeight, kDisplayUnit, kFlagInterlaced,
                      kFieldOrder, kColour});
  track.width = integer(required(video, kPixelWidth), kLongestSide);
  track.height = integer(required(video, kPixelHeight), kLongestSide);
  if (const int64_t unit = integer_or(video, kDisplayUnit, kPixels); unit < kUnknownUnit) {
    track.pixel_width = track.height * integer_or(video, kDisplayWidth, unit == kPixels ? track.width : 0);
    track.pixel_height = track.width * integer_or(video, kDisplayHeight, unit == kPixels ? track.height : 0);
  }
  read_colour(child(video, kColour).value_or(Bytes()), track);
}

class Lister {
 public:
  Lister(ByteSource& file, const PacketVisitor& visit) : file_(file), visit_(visit) {}

  Listing list() {
    bool has_segment = false;
    for_each_element(file_, {0, file_.size()}, [&](uint64_t id, Span body) {
      if (id == kEbml) return;
      expect(id == kSegment && !std::exchange(has_segment, true));
      read_segment(body);
    });
    expect(!listing_.spans.empty());
    if (!listing_.track.period_numerator) infer_period();
    return std::move(listing_);
  }

 private:
  Bytes fetch(Span header) {
    expect(header.size <= kLargestListedHeader);
    return file_.at(header.offset, header.size);
  }

  void read_segment(Span segment) {
    for_each_element(file_, segment, [&](uint64_t id, Span body) {
      if (id == kInfo) return read_info(fetch(body));
      if (id == kTracks) return read_tracks(fetch(body));
      if (id == kCluster) return read_cluster(body);
      expect(id == kSeekHead || id == kCues || id == kTags || id == kChapters);
    });
  }

  void read_info(Bytes info) {
    ListedTrack& track = listing_.track;
    expect(track.tick_numerator == 0);
    track.tick_numerator = integer_or(info, kTimestampScale, 1'000'000);
    track.tick_denominator = track.period_denominator = kNanoseconds;
    expect(track.tick_numerator > 0);
  }

  void read_tracks(Bytes tracks) {
    constexpr int64_t kVideoTrack = 1, kAudioTrack = 2, kSubtitleTrack = 17;
    constexpr size_t kMostTracks = 64;
    expect(numbers_.empty());
    for_each_element(tracks, [&](uint64_t id, Bytes entry) {
      const int64_t type = integer(required(entry, kTrackType)), number = integer(required(entry, kTrackNumber));
      const Bytes codec = required(entry, kCodecId);
      expect(id == kTrackEntry && number > 0 && !is_track(number) && !codec.empty() && numbers_.size() < kMostTracks);
      // FFmpeg gives other tracks no stream index.
      expect(type == kVideoTrack || (type == kAudioTrack && codec[0] == 'A') ||
             (type == kSubtitleTrack && codec[0] == 'S'));
      if (type == kVideoTrack) read_video_track(entry, codec_named(codec), number);
      listing_.track.has_audio |= type == kAudioTrack;
      numbers_.push_back(number);
    });
  }

  void read_video_track(Bytes entry, Codec codec, int64_t number) {
    expect(!video_number_ && !integer_or(entry, kCodecDelay, 0));
    for (const Id id : {kContentEncodings, kTrackTimestampScale, kBlockAdditionMapping, kTrackOperation})
      expect(!child(entry, id));
    video_number_ = number;
    ListedTrack& track = listing_.track;
    track.stream_index = numbers_.size(), track.codec = codec;
    track.period_numerator = integer_or(entry, kDefaultDuration, 0);
    expect(track.period_numerator || codec == Codec::kVp8 || codec == Codec::kVp9);  // see infer_period
    if (codec != Codec::kVp9) append(listing_.configuration, child(entry, kCodecPrivate).value_or(Bytes()));
    read_video(required(entry, kVideo), track);
  }

  void read_cluster(Span cluster) {
    expect(listing_.track.tick_numerator > 0);
    int64_t start = -1;
    for_each_element(file_, cluster, [&](uint64_t id, Span body) {
      if (id == kTimestamp) {
        start = integer(fetch(body));
      } else if (id == kSimpleBlock) {
        if (read_block(body, start)) add_duration(0);
      } else if (id == kBlockGroup) {
        read_group(body, start);
      } else {
        expect(id == kPosition || id == kPrevSize);
      }
    });
  }

  void read_group(Span group, int64_t cluster_start) {
    std::optional<bool> is_video;
    std::optional<int64_t> duration;
    for_each_element(file_, group, [&](uint64_t id, Span body) {
      if (id == kBlock) {
        expect(!is_video.has_value());
        is_video = read_block(body, cluster_start);
      } else if (id == kBlockDuration) {
        expect(!duration.has_value());
        duration = integer(fetch(body), kNanoseconds);
      } else {
        expect(id == kReferenceBlock || id == kDiscardPadding);
      }
    });
    expect(is_video.has_value());
    if (*is_video) add_duration(duration.value_or(0));
  }

  // Lists the block if it belongs to the video track, and returns whether it does.
  bool read_block(Span block, int64_t cluster_start) {
    constexpr int64_t kLongestHeader = 11;
    constexpr uint64_t kLacing = 6;
    const Bytes start = file_.at(block.offset, std::min(kLongestHeader, block.size));
    ByteReader reader(start);
    const int64_t number = unmarked(read_marked(reader));
    expect(is_track(number) && block.size <= kLargestListedPacket);
    if (number != video_number_) return false;
    const int64_t time = cluster_start + static_cast<int16_t>(reader.big_endian(2));
    const bool is_laced = reader.big_endian(1) & kLacing;
    const int64_t header = start.size() - reader.rest().size();
    const Span packet{block.offset + header, block.size - header};
    expect(cluster_start >= 0 && time >= 0 && !is_laced && packet.size > 0);
    listing_.spans.push_back(packet);
    listing_.ticks.push_back(time);
    if (!listing_.track.period_numerator) expect_equal_step();
    expect_within_probe();
    visit_(listing_, file_.at(packet.offset, packet.size));
    return true;
  }

  void add_duration(int64_t duration) {
    const int64_t period = listing_.track.period_numerator, tick = listing_.track.tick_numerator;
    if (!duration) duration = period / tick + (period % tick >= tick - period % tick);
    expect((duration > 0) == (period > 0));
    listing_.durations.push_back(duration);
  }

  // FFmpeg learns the start time and guesses a rate from the file's first megabytes, which must hold enough packets.
  void expect_within_probe() const {
    constexpr int64_t kProbedBytes = 5'000'000;
    const Codec codec = listing_.track.codec;
    const bool needs_many = codec == Codec::kH264 || codec == Codec::kHevc || !listing_.track.period_numerator;
    const size_t needed = needs_many ? kFewestPackets : codec == Codec::kMpeg4 ? 2 : 1;
    expect(listing_.spans.size() > needed || listing_.spans.back().offset < kProbedBytes);
  }

  // Checked at each packet, so that a large file is not read to its end for nothing.
  void expect_equal_step() const {
    const auto& ticks = listing_.ticks;
    expect(ticks.size() < 2 || ticks.back() - ticks[ticks.size() - 2] == ticks[1] - ticks[0]);
  }

  // Where the track states no rate, FFmpeg guesses one. That guess can be predicted only if there are enough packets,
  // they are evenly spaced, and the bitstream has no timing of its own, as in VP8 and VP9.
  void infer_period() {
    constexpr int64_t kShortestStep = 3;
    ListedTrack& track = listing_.track;
    const auto& ticks = listing_.ticks;
    expect(ticks.size() >= kFewestPackets);
    const int64_t step = ticks[1] - ticks[0];
    expect(step >= kShortestStep && step <= kNanoseconds);
    track.period_numerator = step * track.tick_numerator;
  }

  bool is_track(int64_t number) const { return std::ranges::find(numbers_, number) != numbers_.end(); }

  ByteSource& file_;
  const PacketVisitor& visit_;
  Listing listing_;
  std::vector<int64_t> numbers_;
  int64_t video_number_ = 0;
};

}  // namespace

std::optional<Listing> list_matroska(ByteSource& file, const PacketVisitor& visit) try {
  return Lister(file, visit).list();
} catch (const Unusual&) {
  return std::nullopt;
}

}  // namespace torchvid
