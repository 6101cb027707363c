#include "sound/table.h"

#include <algorithm>
#include <cmath>

#include "index/survey.h"
#include "sound/decoder.h"

namespace torchvid {
namespace {

// These limits keep the product of a sample's number and a rate within 64 bits.
constexpr int64_t kMinRate = 1000, kMaxRate = 768'000, kMaxSamples = int64_t{1} << 40;
constexpr int64_t kMaxChannels = 64, kMaxPacketLength = 1 << 24;

// The samples in a packet that starts with these four bytes, at 48 kHz. RFC 6716, 3.1.
int64_t opus_length(uint32_t head) {
  constexpr int64_t kSpeech[] = {480, 960, 1920, 2880}, kMusic[] = {120, 240, 480, 960};
  const uint32_t configuration = head >> 27, code = head >> 24 & 3;
  const int64_t frame = configuration < 12   ? kSpeech[configuration % 4]
                        : configuration < 16 ? kSpeech[configuration % 2]
                                             : kMusic[configuration % 4];
  return frame * (code == 0 ? 1 : code < 3 ? 2 : head >> 16 & 63);
}

// The same for FLAC, or zero if the header states it after its first four bytes. RFC 9639, 9.1.1.
int64_t flac_length(uint32_t head) {
  const uint32_t code = head >> 12 & 15;
  return code >= 8 ? 1 << code : code >= 2 && code <= 5 ? 144 << code : 0;
}

// Finds how many samples each packet holds: from its codec's rules where they tell, and otherwise by decoding it.
class Measurer {
 public:
  Measurer(const SoundListing& listing, const Access& access, SoundTable& table)
      : listing_(listing), access_(access), table_(table), decoder_(listing.format) {}

  // A recording may start or stop within a packet, and a demuxer may take trailing tags for one. So packets that fail
  // at either end count as empty, and not as damaged. An MP4's own tables list only whole packets.
  void measure() {
    constexpr int64_t kMaxFailuresAtTheStart = 64;
    const int64_t count = listing_.marks.size();
    const bool has_ragged_ends = !listing_.heard;
    table_.packets.resize(count);
    int64_t first = 0;
    while (decode(first) == 0) {
      if (++first == std::min(count, kMaxFailuresAtTheStart)) {
        throw Failure{Failure::kDamaged, "none of the first packets of its sound can be decoded"};
      }
    }
    const std::string& codec = listing_.format.codec_name;
    const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::count(names, codec);
    };
    const bool is_steady = is_one_of({"aac", "aac_latm", "ac3", "eac3", "mp1", "mp2", "mp3", "amr_nb", "amr_wb"});
    const bool is_raw = codec.starts_with("pcm_") && !is_one_of({"pcm_bluray", "pcm_dvd"});
    const bool is_opus = codec == "opus", is_flac = codec == "flac";
    const int64_t usual = table_.packets[first].length;
    for (int64_t number = has_ragged_ends ? first + 1 : 0; number < count; ++number) {
      const SoundMarks& marks = listing_.marks[number];
      const bool is_last = has_ragged_ends && number == count - 1;
      int64_t length = is_steady ? usual : is_opus ? opus_length(marks.head) : is_flac ? flac_length(marks.head) : 0;
      if (is_raw) length = listing_.spans[number].size * usual / listing_.spans[first].size;
      const bool is_decoded = length <= 0 || length > kMaxPacketLength || is_last;
      if (is_decoded) length = decode(number);
      SoundPacket& packet = table_.packets[number];
      packet.is_damaged = !is_last && (marks.is_corrupt || (is_decoded && decoder_.has_failed));
      packet.length = packet.is_damaged && !length ? usual : length;
    }
  }

  int64_t delay = 0;  // SoundDecoder::delay() of the first frame

 private:
  // Sets the packet's length, which is 0 if it fails.
  int64_t decode(int64_t number) {
    constexpr int64_t kMaxReadAhead = 1024;
    if (number < window_.first || number >= window_.stop) {
      // Most codecs need only a packet here and there. While every packet is needed, each read is twice the last.
      const int64_t ahead = number == window_.stop ? std::min(2 * std::ssize(pieces_.each) + 1, kMaxReadAhead) : 1;
      window_ = {number, std::min(number + ahead, std::ssize(listing_.marks))};
      pieces_ = table_.read(access_, window_);
    }
    int64_t length = 0;
    decoder_.send(pieces_.each[number - window_.first]);
    while (const libav::Frame* frame = decoder_.receive()) {
      if (!table_.rate) adopt(*frame);
      length += frame->sample_count;
    }
    decoder_.has_failed |= length > kMaxPacketLength;
    return table_.packets[number].length = decoder_.has_failed ? 0 : length;
  }

  // Takes the track's format from its first frame.
  void adopt(const libav::Frame& frame) {
    table_.rate = decoder_.rate(), table_.channels = decoder_.channels().count, delay = decoder_.delay();
    table_.sample_format = libav::api().name_sample_format(frame.format);
    if (table_.rate >= kMinRate && table_.rate <= kMaxRate && table_.channels <= kMaxChannels) return;
    throw Failure{Failure::kOverLimit, "its sound has " + std::to_string(table_.channels) + " channels at " +
                                           with_commas(table_.rate) + " Hz; the limits are " +
                                           std::to_string(kMaxChannels) + ", and " + with_commas(kMinRate) + " to " +
                                           with_commas(kMaxRate) + " Hz"};
  }

  const SoundListing& listing_;
  const Access& access_;
  SoundTable& table_;
  SoundDecoder decoder_;
  Range window_{0, 0};
  Pieces pieces_;
};

// Leaves out what the encoder added at either end, and what an edit list hides.
void trim(const SoundListing& listing, double samples_per_tick, int64_t delay, std::span<SoundPacket> packets) {
  const auto samples_until = [&](int64_t ticks, const SoundMarks& marks) -> int64_t {
    return std::clamp<double>(std::round((ticks - marks.ticks) * samples_per_tick), 0, kMaxSamples);
  };
  int64_t skip = listing.heard ? samples_until(listing.heard->first, listing.marks[0]) : 0;
  if (!skip) skip = delay;
  for (size_t number = 0; SoundPacket& packet : packets) {
    const SoundMarks& marks = listing.marks[number++];
    if (marks.skip > 0) skip = marks.skip;
    int64_t stop = marks.is_cut ? 0 : packet.length - (marks.padding <= packet.length ? marks.padding : 0);
    if (listing.heard) stop = std::min(stop, samples_until(listing.heard->stop, marks));
    skip -= packet.skipped = std::min<int64_t>(skip, packet.length);
    packet.heard = std::max<int64_t>(stop - packet.skipped, 0);
  }
}

// Sets each packet's `start`. Packets lie end to end, unless their timestamps disagree with the count of samples for
// kWitnesses packets in a row, which jitter does not. Timestamps that run ahead then leave a gap. Those that fall
// behind drop samples, or if they fall back by over a second, are taken for a clock that has started again.
void place(std::span<const SoundMarks> marks, double samples_per_tick, SoundTable& table) {
  constexpr double kToleranceSeconds = 0.015, kRestartSeconds = 1;  // The usual packets last 20 ms or more.
  constexpr size_t kWitnesses = 16;
  std::vector<SoundPacket>& packets = table.packets;
  const double tolerance = std::max(kToleranceSeconds * table.rate, samples_per_tick);
  const auto has_time = [&](size_t number) { return packets[number].heard > 0 && marks[number].ticks != kNoTicks; };
  std::optional<double> origin;  // in samples on the container's clock
  // By how many samples a packet's timestamp is later than `position`, where counting would put it.
  const auto lead = [&](size_t number, int64_t position) {
    return marks[number].ticks * samples_per_tick + packets[number].skipped - position - origin.value_or(0);
  };
  // The lead nearest to zero among this packet and the next few, or zero if that is within the tolerance.
  const auto lasting_lead = [&](size_t first, int64_t position) {
    double least = lead(first, position);
    const size_t stop = std::min(first + kWitnesses, packets.size());
    for (size_t number = first; number < stop && std::abs(least) > tolerance; position += packets[number++].heard) {
      if (has_time(number)) least = std::clamp(lead(number, position), std::min(least, 0.), std::max(least, 0.));
    }
    return std::abs(least) > tolerance ? std::round(least) : 0;
  };
  int64_t position = 0;
  for (size_t number = 0; SoundPacket& packet : packets) {
    if (has_time(number) && !origin) {
      // Rounded to whole ticks, as in FFmpeg. Matroska's timestamps include the encoder's delay rounded in the same
      // way, so the two roundings cancel.
      origin = (marks[number].ticks + std::round((packet.skipped - position) / samples_per_tick)) * samples_per_tick;
      table.origin = *origin / table.rate;
    }
    const double jump = has_time(number) ? lasting_lead(number, position) : 0;
    if (position + jump > kMaxSamples) throw Failure{Failure::kDamaged, "the times of its sound jump by weeks or more"};
    if (jump > 0) {
      position += jump;
    } else if (-jump > kRestartSeconds * table.rate) {
      *origin += jump;
    } else {
      const int32_t dropped = std::min<double>(-jump, packet.heard);
      packet.skipped += dropped, packet.heard -= dropped;
    }
    packet.start = position, position += packet.heard, ++number;
  }
}

}  // namespace

Pieces SoundTable::read(const Access& access, Range range) const {
  return store.read({kept ? *kept : access.file, access.abandoned}, {&range, 1}, limits);
}

SoundTable table_of(const SoundListing& listing, const Access& access, const Limits& limits) {
  SoundTable table{.format = listing.format, .claims = listing.claims, .limits = limits, .store = {listing.spans}};
  if (listing.kept) table.kept.emplace(Source{.memory = listing.kept}, false, access.abandoned);
  int64_t total_bytes = 0;
  for (const Span& span : listing.spans) total_bytes += span.size;
  check_expansion(total_bytes, access.file.size, limits);
  Measurer measurer(listing, access, table);
  measurer.measure();
  const Ratio tick = listing.claims.time_base;
  const double samples_per_tick = static_cast<double>(table.rate) * tick.numerator / tick.denominator;
  trim(listing, samples_per_tick, measurer.delay, table.packets);
  place(listing.marks, samples_per_tick, table);
  return table;
}

}  // namespace torchvid
