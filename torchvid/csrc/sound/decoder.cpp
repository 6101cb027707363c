#include "sound/decoder.h"

#include <cerrno>

#include "failure.h"
#include "index/decoder.h"

namespace torchvid {
namespace {

using libav::api;

DecoderOptions options_for(const SoundFormat& format) {
  DecoderOptions options{{"flags2", "+skip_manual"}};
  const auto state = [&](const char* name, int64_t value) {
    if (value) options[name] = std::to_string(value);
  };
  state("ar", format.rate), state("block_align", format.block_align), state("b", format.bit_rate);
  state("bits_per_coded_sample", format.bits_per_coded_sample);
  state("codec_tag", static_cast<int32_t>(format.codec_tag));
  if (!format.layout.empty()) options["ch_layout"] = format.layout;
  if (format.decoder_name == "libopus") options["request_sample_fmt"] = "flt";
  const bool is_dolby = format.codec_name == "ac3" || format.codec_name == "eac3";
  if (is_dolby) options["cons_noisegen"] = "1";  // Each packet's dither then depends on that packet alone.
  if (is_dolby || format.codec_name == "flac") options["err_detect"] = "crccheck+explode";
  return options;
}

// Returns false if FFmpeg refuses.
bool set_up(libav::Owned<libav::Resampler>& owned, const Channels& to, int to_rate, const Channels& from,
            int from_format, int from_rate) {
  libav::Resampler* resampler = owned.release();  // A failure frees it.
  int error =
      api().set_up_resampler(&resampler, &to, libav::kPlanarFloat, to_rate, &from, from_format, from_rate, 0, nullptr);
  owned.reset(resampler);
  if (error >= 0) error = api().start_resampler(resampler);
  return error == -ENOMEM ? throw std::bad_alloc() : error >= 0;
}

int64_t resample(libav::Resampler* resampler, float* const* to, int64_t room, const auto* from, int64_t count) {
  const int given = api().resample(resampler, to, room, reinterpret_cast<const void* const*>(from), count);
  return given < 0 ? throw std::bad_alloc() : given;
}

}  // namespace

float* const* Planes::room(int64_t count) {
  constexpr size_t kAlignment = 64;  // bytes. FFmpeg rounds differently where memory is not aligned for its vectors.
  const size_t pitch = (count / kAlignment + 1) * kAlignment;
  memory_.resize(std::max(memory_.size(), starts_.size() * pitch + kAlignment));
  float* next = memory_.data() + -reinterpret_cast<uintptr_t>(memory_.data()) % kAlignment / sizeof(float);
  for (float*& start : starts_) start = next, next += pitch;
  return starts_.data();
}

SoundDecoder::SoundDecoder(const SoundFormat& format) : frame_(libav::own(api().allocate_frame())) {
  if (api().find_decoder(format.decoder_name.c_str())) {
    context_ = open_decoder({.decoder_name = format.decoder_name, .extradata = format.extradata}, options_for(format));
  }
  if (!context_) throw Failure{Failure::kDamaged, "FFmpeg refuses the description of its sound track"};
}

bool SoundDecoder::send(Bytes packet) {
  const int error = packet.empty() ? -EINVAL : api().send_packet(context_.get(), make_packet({}, packet, 0, {}).get());
  if (error == -ENOMEM) throw std::bad_alloc();
  return !(has_failed = error < 0);
}

const libav::Frame* SoundDecoder::receive() {
  const int error = api().receive_frame(context_.get(), frame_.get());
  if (error == -ENOMEM) throw std::bad_alloc();
  has_failed |= error < 0 ? error != -EAGAIN : frame_->decode_errors != 0;
  return error < 0 ? nullptr : frame_.get();
}

int64_t SoundDecoder::rate() const {
  int64_t rate = 0;
  api().get_integer(context_.get(), "ar", 0, &rate);
  return rate;
}

Channels SoundDecoder::channels() const {
  Channels channels;
  if (api().get_layout(context_.get(), "ch_layout", 0, &channels) < 0) throw std::bad_alloc();
  return channels;
}

int64_t SoundDecoder::delay() const {
  const libav::SideData* skip = api().find_side_data(frame_.get(), libav::kSkipSamplesData);
  return skip ? ByteReader({skip->data, skip->size}).little_endian(4) : 0;
}

const float* const* Mixer::mix(const libav::Frame& frame, Channels layout, int64_t rate) {
  if (frame.format != format_ || api().compare_layouts(&layout, &layout_)) {  // Broadcasts change theirs midway.
    layout_ = std::move(layout), format_ = frame.format;
    const Channels usual(channels_);
    if (!set_up(mixer_, layout_.count == channels_ ? layout_ : usual, rate, layout_, format_, rate)) {
      const std::string counts = std::to_string(layout_.count) + " channels into " + std::to_string(channels_);
      throw Failure{Failure::kNotAVideo, "FFmpeg cannot mix its sound's " + counts};
    }
  }
  float* const* planes = planes_.room(frame.sample_count);
  resample(mixer_.get(), planes, frame.sample_count, frame.channel_planes, frame.sample_count);
  return planes;
}

RateChanger::RateChanger(int64_t channels, int64_t from_rate, int64_t to_rate)
    : from_rate_(from_rate), to_rate_(to_rate), planes_(channels) {
  thread_local libav::Owned<libav::Resampler> kept;
  if (from_rate == to_rate) return;
  const Channels layout(channels);
  if (!set_up(kept, layout, to_rate, layout, libav::kPlanarFloat, from_rate)) {
    throw Failure{Failure::kNotAVideo, "FFmpeg cannot resample its sound to " + std::to_string(to_rate) + " Hz"};
  }
  resampler_ = kept.get();
}

std::pair<const float* const*, int64_t> RateChanger::take(const float* const* planes, int64_t count) {
  if (!resampler_) return {planes, count};
  const int64_t room = (count + 2 * reach(from_rate_, to_rate_)) * to_rate_ / from_rate_ + 1;
  float* const* output = planes_.room(room);
  return {output, resample(resampler_, output, room, planes, count)};
}

// FFmpeg's filter spans 33 samples at the lower of the rates, and gives nothing until it has had as many.
int64_t RateChanger::reach(int64_t from_rate, int64_t to_rate) {
  return from_rate == to_rate ? 0 : 40 * (from_rate / to_rate + 1);
}

}  // namespace torchvid
