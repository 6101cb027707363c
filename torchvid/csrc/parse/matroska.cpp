// RFC 9559, on the EBML of RFC 8794.
#include <algorithm>
#include <bit>
#include <string_view>

#include "parse/listing.h"

namespace torchvid {
namespace {

// clang-format off
enum Id : uint64_t {
  kEbml = 0x1a45dfa3, kSegment = 0x18538067, kVoid = 0xec, kChecksum = 0xbf,
  kInfo = 0x1549a966, kTracks = 0x1654ae6b, kCluster = 0x1f43b675, kSeekHead = 0x114d9b74, kCues = 0x1c53bb6b,
  kTags = 0x1254c367, kChapters = 0x1043a770, kTimestampScale = 0x2ad7b1,
  kTrackEntry = 0xae, kTrackNumber = 0xd7, kTrackType = 0x83, kCodecId = 0x86, kCodecPrivate = 0x63a2,
  kDefaultDuration = 0x23e383, kVideo = 0xe0, kCodecDelay = 0x56aa, kContentEncodings = 0x6d80,
  kTrackTimestampScale = 0x23314f, kBlockAdditionMapping = 0x41e4, kTrackOperation = 0xe2,
  kPixelWidth = 0xb0, kPixelHeight = 0xba, kDisplayWidth = 0x54b0, kDisplayHeight = 0x54ba, kDisplayUnit = 0x54b2,
  kFlagInterlaced = 0x9a, kFieldOrder = 0x9d, kColour = 0x55b0,
  kMatrix = 0x55b1, kRange = 0x55b9, kTransfer = 0x55ba, kPrimaries = 0x55bb,
  kTimestamp = 0xe7, kPosition = 0xa7, kPrevSize = 0xab, kSimpleBlock = 0xa3, kBlockGroup = 0xa0, kBlock = 0xa1,
  kBlockDuration = 0x9b, kReferenceBlock = 0xfb, kDiscardPadding = 0x75a2,
};
// clang-format on

constexpr int64_t kNanoseconds = 1'000'000'000, kLongestSide = 1 << 16;

// A variable-length integer, with the bit that marks its length.
uint64_t read_marked(ByteReader& reader) {
  expect(!reader.rest().empty() && reader.rest()[0] != 0);
  const uint64_t value = reader.big_endian(std::countl_zero(reader.rest()[0]) + 1);
  expect(reader.ok());
  return value;
}

uint64_t unmarked(uint64_t value) { return value ^ std::bit_floor(value); }

template <typename Visit>
void for_each_element(Bytes parent, Visit visit) {
  for (ByteReader reader(parent); !reader.rest().empty();) {
    const uint64_t id = read_marked(reader), size = read_marked(reader);
    const bool is_unsized = std::has_single_bit(size + 1);
    expect(!is_unsized || id == kSegment);
    const Bytes body = reader.take(is_unsized ? reader.rest().size() : unmarked(size));
    expect(reader.ok());
    if (id != kVoid && id != kChecksum) visit(id, body);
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
  const std::string_view name(reinterpret_cast<const char*>(id.data()), id.size());
  if (name == "V_MPEG4/ISO/AVC") return Codec::kH264;
  if (name == "V_MPEGH/ISO/HEVC") return Codec::kHevc;
  if (name == "V_VP8") return Codec::kVp8;
  if (name == "V_VP9") return Codec::kVp9;
  if (name == "V_AV1") return Codec::kAv1;
  expect(name == "V_MPEG4/ISO/ASP");
  return Codec::kMpeg4;
}

void read_colour(Bytes colour, ListedTrack& track) {
  constexpr int64_t kUnspecified = 2, kReserved = 3, kLastCode = 22;
  track.range = integer_or(colour, kRange, 0, 2);
  track.primaries = integer_or(colour, kPrimaries, kUnspecified, kLastCode);
  track.transfer = integer_or(colour, kTransfer, kUnspecified, kLastCode);
  track.matrix = integer_or(colour, kMatrix, kUnspecified, kLastCode);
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
  Lister(Bytes file, bool rounds_durations) : file_(file), rounds_durations_(rounds_durations) {}

  Listing list() {
    expect_only(file_, {kEbml, kSegment});
    const Bytes segment = required(file_, kSegment);
    expect_only(segment, {kInfo, kTracks, kCluster, kSeekHead, kCues, kTags, kChapters});
    listing_.track.tick_numerator = integer_or(required(segment, kInfo), kTimestampScale, 1'000'000);
    listing_.track.tick_denominator = listing_.track.period_denominator = kNanoseconds;
    expect(listing_.track.tick_numerator > 0);
    for_each_element(segment, [&](uint64_t id, Bytes body) {
      if (id == kTracks) read_tracks(body);
      if (id == kCluster) read_cluster(body);
    });
    expect(!listing_.spans.empty());
    if (!listing_.track.period_numerator) infer_period();
    return std::move(listing_);
  }

 private:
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
    if (codec != Codec::kVp9) listing_.configuration = child(entry, kCodecPrivate).value_or(Bytes());
    read_video(required(entry, kVideo), track);
  }

  void read_cluster(Bytes cluster) {
    int64_t start = -1;
    for_each_element(cluster, [&](uint64_t id, Bytes body) {
      if (id == kTimestamp) {
        start = integer(body);
      } else if (id == kSimpleBlock) {
        read_block(body, start, 0);
      } else if (id == kBlockGroup) {
        expect_only(body, {kBlock, kBlockDuration, kReferenceBlock, kDiscardPadding});
        read_block(required(body, kBlock), start, integer_or(body, kBlockDuration, 0));
      } else {
        expect(id == kPosition || id == kPrevSize);
      }
    });
  }

  void read_block(Bytes block, int64_t cluster_start, int64_t duration) {
    constexpr uint64_t kLacing = 6;
    ByteReader reader(block);
    const int64_t number = unmarked(read_marked(reader));
    expect(is_track(number));
    if (number != video_number_) return;
    const int64_t time = cluster_start + static_cast<int16_t>(reader.big_endian(2));
    const bool is_laced = reader.big_endian(1) & kLacing;
    const int64_t period = listing_.track.period_numerator, tick = listing_.track.tick_numerator;
    if (!duration) duration = period / tick + (rounds_durations_ && period % tick >= tick - period % tick);
    expect((duration > 0) == (period > 0));
    expect(cluster_start >= 0 && time >= 0 && !is_laced && !reader.rest().empty());
    listing_.spans.push_back({reader.rest().data() - file_.data(), std::ssize(reader.rest())});
    listing_.ticks.push_back(time);
    listing_.durations.push_back(duration);
  }

  // FFmpeg guesses a rate that is not stated. Its guess is plain only for enough equal steps, in a codec with no clock.
  void infer_period() {
    constexpr size_t kFewestPackets = 18;
    constexpr int64_t kShortestStep = 3;
    ListedTrack& track = listing_.track;
    const auto& ticks = listing_.ticks;
    expect((track.codec == Codec::kVp8 || track.codec == Codec::kVp9) && ticks.size() >= kFewestPackets);
    const int64_t step = ticks[1] - ticks[0];
    expect(step >= kShortestStep && step <= kNanoseconds);
    for (size_t i = 1; i < ticks.size(); ++i) expect(ticks[i] - ticks[i - 1] == step);
    track.period_numerator = step * track.tick_numerator;
  }

  bool is_track(int64_t number) const { return std::ranges::find(numbers_, number) != numbers_.end(); }

  Bytes file_;
  bool rounds_durations_;
  Listing listing_;
  std::vector<int64_t> numbers_;
  int64_t video_number_ = 0;
};

}  // namespace

std::optional<Listing> list_matroska(Bytes file, bool rounds_durations) try {
  return Lister(file, rounds_durations).list();
} catch (const Unusual&) {
  return std::nullopt;
}

}  // namespace torchvid
