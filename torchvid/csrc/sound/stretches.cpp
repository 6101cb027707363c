#include "sound/stretches.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "sound/decoder.h"

namespace torchvid {
namespace {

// The packet at which a new decoder must start so that, by `wanted`, it gives what a decode of the whole track would.
int64_t entry_for(const SoundTable& table, int64_t wanted) {
  const std::string& codec = table.format.codec_name;
  const auto back = [&](int64_t packets) { return std::max<int64_t>(wanted - packets, 0); };
  const auto back_by = [&](int64_t packet, int64_t amount, auto share_of) {
    while (packet > 0 && amount > 0) amount -= std::max<int64_t>(share_of(--packet), 1);
    return packet;
  };
  if (codec.starts_with("pcm_") || codec == "flac" || codec == "alac") return wanted;
  if (codec == "mp3") {  // A frame's data may begin this many bytes before it, not counting the headers between.
    constexpr int64_t kReservoir = 511, kLongestHeaders = 38;
    return back_by(back(2), kReservoir,
                   [&](int64_t packet) { return table.store.spans[packet].size - kLongestHeaders; });
  }
  // Each packet overlaps the one before. HE-AAC, whose packets are longer, also needs a header that comes now and then.
  const bool is_plain_aac = codec.starts_with("aac") && table.packets[wanted].length <= 1024;
  if (is_plain_aac || codec == "ac3" || codec == "eac3" || codec == "vorbis" || codec == "mp2") return back(2);
  // Opus predicts from all that came before, with a weight that fades.
  return back_by(wanted, table.rate, [&](int64_t packet) { return table.packets[packet].length; });
}

// The part of a track that one slot needs. It is empty if the slot lies outside the track, or `table` is null.
struct Stretch {
  std::shared_ptr<const SoundTable> table;
  SoundSlot slot;
  int64_t rate, channels;
  int64_t first = 0;    // the slot's first sample, at `rate`; it may lie outside the track
  Range input{0, 0};    // the track's own samples that the slot depends on
  Range packets{0, 0};  // those that hold them
  int64_t entry = 0;    // the first packet in `payload`
  Buffer payload = {};

  void lay_out() {
    constexpr double kFarAway = 1e15;  // samples
    first = std::clamp(std::floor((slot.start - table->origin) * rate + 0.5), -kFarAway, kFarAway);
    const Range output{std::max<int64_t>(first, 0), std::min(first + slot.count, table->length_at(rate))};
    if (output.first >= output.stop) return;
    // The input starts where the two rates' samples coincide, so that the resampler has the same phase as it would
    // have on the whole track.
    const int64_t period = table->rate / std::gcd(table->rate, rate), reach = RateChanger::reach(table->rate, rate);
    input.first = std::max<int64_t>(output.first * table->rate / rate - reach, 0) / period * period;
    input.stop = std::min(output.stop * table->rate / rate + reach, table->length_at(table->rate));
    const auto& all = table->packets;
    packets.first = std::ranges::upper_bound(all, input.first, {}, &SoundPacket::stop) - all.begin();
    packets.stop = std::ranges::lower_bound(all, input.stop, {}, &SoundPacket::start) - all.begin();
    entry = packets.first < packets.stop ? entry_for(*table, packets.first) : packets.stop;
  }

  // A read also fetches the video that lies between the packets, so reading in parts bounds the memory.
  void read(const Access& access) {
    constexpr int64_t kPacketsAtOnce = 512;
    for (int64_t packet = entry; packet < packets.stop; packet += kPacketsAtOnce) {
      const Pieces pieces = table->read(access, {packet, std::min(packet + kPacketsAtOnce, packets.stop)});
      for (const Bytes bytes : pieces.each) append(payload, bytes);
    }
  }

  float* samples(int64_t channel) const { return reinterpret_cast<float*>(slot.address) + channel * slot.count; }
};

// Takes the track's samples in order, and writes those of the slot.
class Writer {
 public:
  explicit Writer(const Stretch& stretch)
      : stretch_(stretch),
        changer_(stretch.channels, stretch.table->rate, stretch.rate),
        taken_(stretch.input.first),
        given_(stretch.table->first_from(taken_, stretch.rate)) {}

  // Takes those of the track's samples in `range` that the stretch needs. The planes begin with sample `start`.
  void take(const float* const* planes, int64_t start, Range range) {
    const int64_t first = std::max(range.first, taken_), stop = std::min(range.stop, stretch_.input.stop);
    if (first >= stop) return;
    shifted_.assign(planes, planes + stretch_.channels);
    for (const float*& plane : shifted_) plane += first - start;
    write(changer_.take(shifted_.data(), stop - first)), taken_ = stop;
  }

  void take_silence(int64_t stop, const Abandoned& abandoned) {
    static constexpr float kZeros[4096] = {};
    for (stop = std::min(stop, stretch_.input.stop); taken_ < stop; throw_if(abandoned)) {
      take(std::vector(stretch_.channels, &kZeros[0]).data(), taken_,
           {taken_, std::min(stop, taken_ + std::ssize(kZeros))});
    }
  }

  void finish() { write(changer_.take(nullptr, 0)); }

 private:
  void write(std::pair<const float* const*, int64_t> output) {
    const auto [planes, count] = output;
    const int64_t place = given_ - stretch_.first;
    const int64_t first = std::max<int64_t>(-place, 0), stop = std::min(count, stretch_.slot.count - place);
    for (int64_t channel = 0; first < stop && channel < stretch_.channels; ++channel) {
      std::copy(planes[channel] + first, planes[channel] + stop, stretch_.samples(channel) + (place + first));
    }
    given_ += count;
  }

  const Stretch& stretch_;
  RateChanger changer_;
  int64_t taken_, given_;  // the next sample, at the track's rate and at the slot's
  std::vector<const float*> shifted_;
};

[[noreturn]] void throw_damage(const SoundTable& table, const SoundPacket& packet, const std::string& evidence) {
  char time[32];
  std::snprintf(time, sizeof(time), "%.3f", table.origin + static_cast<double>(packet.start) / table.rate);
  throw Failure{Failure::kDamaged, "its sound is damaged at " + std::string(time) + " s (" + evidence + ")"};
}

void decode(const Stretch& stretch, const Abandoned& abandoned) {
  const SoundTable& table = *stretch.table;
  SoundDecoder decoder(table.format);
  Mixer mixer(stretch.channels);
  Writer writer(stretch);
  ByteReader payload(stretch.payload);
  for (int64_t number = stretch.entry; number < stretch.packets.stop; ++number) {
    throw_if(abandoned);
    const SoundPacket& packet = table.packets[number];
    const bool is_wanted = number >= stretch.packets.first && packet.heard > 0;
    if (is_wanted) writer.take_silence(packet.start, abandoned);
    int64_t length = 0;
    decoder.send(payload.take(table.store.spans[number].size));
    for (const libav::Frame* frame; (frame = decoder.receive()); length += frame->sample_count) {
      if (!is_wanted) continue;
      if (const int64_t rate = decoder.rate(); rate != table.rate) {
        throw_damage(table, packet,
                     "its rate changes from " + with_commas(table.rate) + " to " + with_commas(rate) + " Hz");
      }
      const int64_t start = packet.start - packet.skipped + length;
      const Range heard{std::max(start, packet.start), std::min(start + frame->sample_count, packet.stop())};
      writer.take(mixer.mix(*frame, decoder.channels(), table.rate), start, heard);
    }
    // Packets that only warm the decoder up may fail for lack of earlier ones, which is no damage. The exception is the
    // last of them, whose samples overlap the wanted ones, if the decoder had been given a packet before it.
    const bool has_history = number > stretch.entry || number == 0;
    const bool matters = is_wanted || (number == stretch.packets.first - 1 && has_history && packet.length > 0);
    if (matters && (packet.is_damaged || decoder.has_failed)) throw_damage(table, packet, "a packet cannot be decoded");
    if (is_wanted && length != packet.length) throw_damage(table, packet, "a packet has the wrong number of samples");
  }
  writer.take_silence(stretch.input.stop, abandoned);
  writer.finish();
}

// Marks where the track has no sound, and sets the samples there to zero, since the resampler's filter spills into it.
void mark_padding(const Stretch& stretch) {
  uint8_t* const is_pad = reinterpret_cast<uint8_t*>(stretch.slot.pad_address);
  int64_t settled = 0;
  const auto settle = [&](int64_t stop, bool is_gap) {
    if (is_pad) std::fill(is_pad + settled, is_pad + stop, is_gap);
    for (int64_t channel = 0; is_gap && channel < stretch.channels; ++channel) {
      std::fill(stretch.samples(channel) + settled, stretch.samples(channel) + stop, 0);
    }
    settled = stop;
  };
  const auto place_of = [&](int64_t sample) {
    return std::clamp(stretch.table->first_from(sample, stretch.rate) - stretch.first, settled, stretch.slot.count);
  };
  for (int64_t number = stretch.packets.first; number < stretch.packets.stop; ++number) {
    const SoundPacket& packet = stretch.table->packets[number];
    settle(place_of(packet.start), true), settle(place_of(packet.stop()), false);
  }
  settle(stretch.slot.count, true);
}

template <typename Value>
void repeat(int64_t address, int64_t count, int64_t copies) {
  Value* const values = reinterpret_cast<Value*>(address);
  for (int64_t copy = 1; values && copy < copies; ++copy) std::copy_n(values, count, values + copy * count);
}

void fill(const Stretch& stretch, const std::shared_ptr<Counters>& counters, const Abandoned& abandoned) {
  const Stopwatch stopwatch(counters->cpu_seconds);
  const SoundSlot& slot = stretch.slot;
  if (stretch.packets.first < stretch.packets.stop) {
    std::fill_n(stretch.samples(0), stretch.channels * slot.count, 0);  // The resampler may end a sample early.
    decode(stretch, abandoned);
  }
  mark_padding(stretch);
  repeat<float>(slot.address, stretch.channels * slot.count, slot.copies);
  repeat<uint8_t>(slot.pad_address, slot.count, slot.copies);
}

}  // namespace

std::vector<Chore> read_stretches(const SoundRequest& request, const std::shared_ptr<Counters>& counters,
                                  const Abandoned& abandoned) {
  const Sound& sound = *request.sound;
  auto table = sound.table;
  if (!table && sound.file) {
    const Stopwatch stopwatch(counters->index_seconds);
    table = find_sound_table({*sound.file, abandoned}, sound.rules);
  }
  const Stopwatch stopwatch(counters->read_seconds);
  std::vector<Chore> chores;
  for (const SoundSlot& slot : request.slots) {
    Stretch stretch{table, slot, request.rate, request.channels};
    if (table) stretch.lay_out(), stretch.read({*sound.file, abandoned});
    counters->bytes_read += stretch.payload.size();
    chores.push_back(std::bind_front(fill, std::move(stretch), counters));
  }
  return chores;
}

}  // namespace torchvid
