// The frame table of an ordinary Matroska, WebM or AVI file. It is the one that FFmpeg's demuxer would lead to.
#include <numeric>
#include <unordered_map>

#include "index/losses.h"
#include "index/opening.h"
#include "index/trials.h"
#include "libav/libav.h"
#include "parse/ebml.h"
#include "parse/listing.h"
#include "process.h"

namespace torchvid {
namespace {

class ReadAhead : public ByteSource {
 public:
  explicit ReadAhead(const Access& access) : access_(access) {}

  int64_t size() const override { return access_.file.size; }

  Bytes at(int64_t offset, int64_t count) override {
    if (block_.each.empty() || offset < start_ || offset + count > start_ + std::ssize(block_.each[0])) {
      // A local block stays in the processor's cache until it has been inspected. A remote one costs a round trip.
      const int64_t ahead = access_.file.is_remote ? 32 << 20 : 1 << 20;
      block_ = {};
      block_ = access_.read(start_ = offset, std::max(count, std::min(ahead, size() - offset)));
    }
    return block_.each[0].subspan(offset - start_, count);
  }

 private:
  const Access& access_;
  Pieces block_;
  int64_t start_ = 0;
};

// The format is found by decoding a keyframe, which costs as much as a dozen other pictures. So the result is kept for
// other files with the same headers.
std::optional<Glimpse> shared_glimpse(const Survey& survey, ListedTrack track, Bytes keyframe) {
  constexpr size_t kMaxGlimpses = 1024, kMaxKeySize = 1280;
  auto& known = lasting<std::unordered_map<std::string, Glimpse>>;
  const Buffer& headers = survey.headers.at(0);
  std::string key;
  if (const auto start = format_bytes(track.codec, keyframe)) {
    track.frame_count = track.bit_rate = 0;
    const Bytes description(reinterpret_cast<const uint8_t*>(&track), sizeof(track));
    for (const Bytes part : {description, *start, Bytes(headers), Bytes(survey.stream.extradata)}) {
      key.append(std::to_string(part.size())).append(":").append(part.begin(), part.end());
    }
    const BriefLock lock;
    if (const auto found = known.find(key); found != known.end()) return found->second;
  }
  const auto seen = glimpse(survey.stream, headers, keyframe, survey.limits, track.width, track.height,
                            {track.range, track.primaries, track.transfer, track.matrix});
  if (seen && !key.empty() && key.size() <= kMaxKeySize) {
    const BriefLock lock;
    if (known.size() == kMaxGlimpses) known.clear();
    known[key] = *seen;
  }
  return seen;
}

double frame_rate(const ListedTrack& track) {
  constexpr int64_t kLargestTerm = 30000;  // in the fraction that FFmpeg makes of a Matroska track's rate
  if (track.codec_tag) return static_cast<double>(track.tick_denominator) / track.tick_numerator;
  libav::Rational rate{};
  libav::api().reduce(&rate.numerator, &rate.denominator, track.period_denominator, track.period_numerator,
                      kLargestTerm);
  return static_cast<double>(rate.numerator) / rate.denominator;
}

Probe probe_of(const Listing& listing, const Glimpse& first) {
  const ListedTrack& track = listing.track;
  const int64_t common = std::gcd(track.tick_numerator, track.tick_denominator);
  const Ratio unit{track.tick_numerator / common, track.tick_denominator / common};
  Claims claims{track.stream_index, unit, unit.times(listing.ticks[0])};
  claims.fps = frame_rate(track), claims.has_audio = track.has_audio;
  if (track.frame_count) claims.num_frames = track.frame_count, claims.duration = unit.times(track.frame_count);
  if (track.bit_rate) claims.bit_rate = track.bit_rate;
  return {
      claims, first, Ratio{track.pixel_width, track.pixel_height}.otherwise(first.pixel_aspect), {}, 1 / *claims.fps};
}

// FFmpeg may distrust a container that states a rate outside these bounds.
bool has_usual_rate(const ListedTrack& track) {
  constexpr int64_t kSlowest = 5, kFastest = 100;
  const double period = track.period_numerator;
  return kSlowest * period < track.period_denominator && track.period_denominator <= kFastest * period;
}

}  // namespace

std::unique_ptr<Table> table_from_listing(const Access& access, const OpeningRules& rules) {
  constexpr uint64_t kRiff = 0x52494646;
  const uint64_t signature = ByteReader(access.read(0, std::min<int64_t>(4, access.file.size)).each[0]).big_endian(4);
  if (signature != ebml::kEbml && signature != kRiff) return nullptr;
  std::optional<Survey> survey;
  Buffer keyframe;
  const auto take = [&](const Listing& so_far, Bytes packet) {
    const ListedTrack& track = so_far.track;
    const bool is_first = !survey;
    if (is_first) {
      expect(rules.stream_index.value_or(track.stream_index) == track.stream_index);
      expect(!track.period_numerator || has_usual_rate(track));
      check_size(track.width, track.height, rules.limits);
      survey.emplace(Stream::of(track.codec, 0), so_far.configuration, rules.limits);
    }
    const Bytes payload = survey->take(packet);
    const int64_t flags = survey->facts.back().flags;
    expect(!(flags & kDamaged) && (!is_first || flags & kAnyEntry));
    if (is_first) append(keyframe, payload);
  };
  ReadAhead file(access);
  auto listing = signature == kRiff ? list_avi(file, take) : list_matroska(file, take);
  if (!listing || !has_usual_rate(listing->track)) return nullptr;

  const ListedTrack& track = listing->track;
  Stream& stream = survey->stream;
  stream.codec_tag = track.codec_tag, stream.bits_per_coded_sample = track.bits_per_coded_sample;
  stream.extradata = listing->configuration;
  if (stream.extradata.empty() && track.codec == Codec::kMpeg4) append(stream.extradata, mpeg4_headers(keyframe));
  const auto first = shared_glimpse(*survey, track, keyframe);
  if (!first) return nullptr;
  stream.pixel_format = first->pixel_format;
  survey->probe = probe_of(*listing, *first);
  for (int64_t packet = 0; packet < survey->size(); ++packet) {
    // The container's word on keyframes matters only for damaged packets.
    survey->marks.push_back({listing->ticks[packet], listing->durations[packet], survey->flags(packet) & kAnyEntry});
  }
  survey->store.spans = std::move(listing->spans);
  auto table = table_of(*survey, access, rules.leading_packets);
  account_for_losses(*survey, *table);
  return table;
}

}  // namespace torchvid
