// FFmpeg's decoders and resampler for sound.
#pragma once

#include "libav/libav.h"
#include "sound/format.h"

namespace torchvid {

// Channels of float samples.
class Planes {
 public:
  explicit Planes(int64_t channels) : starts_(channels) {}

  // Room for so many samples of each channel. What it held before is lost.
  float* const* room(int64_t count);

 private:
  std::vector<float> memory_;
  std::vector<float*> starts_;
};

// A channel layout that frees what FFmpeg has allocated for it.
struct Channels : libav::ChannelLayout {
  Channels() = default;
  explicit Channels(int count) { libav::api().default_layout(this, count); }
  Channels(Channels&& other) { *this = std::move(other); }
  ~Channels() { libav::api().clear_layout(this); }

  void operator=(Channels&& other) { std::swap<libav::ChannelLayout>(*this, other); }
};

// Always a new decoder and never a reused one, since AAC's synthetic noise depends on every packet that a decoder has
// seen. It gives every sample, even those that the encoder added at the start.
class SoundDecoder {
 public:
  explicit SoundDecoder(const SoundFormat& format);

  // Whether it takes the packet. `receive` must then be called until it returns null.
  bool send(Bytes packet);
  const libav::Frame* receive();

  // These describe the last frame.
  int64_t rate() const;
  Channels channels() const;
  // The samples from its first on that the decoder itself knows to be the encoder's delay.
  int64_t delay() const;

  bool has_failed = false;  // on the last packet

 private:
  libav::Owned<libav::Context> context_;
  libav::Owned<libav::Frame> frame_;
};

// Turns frames of any format and layout into float planes of so many channels.
class Mixer {
 public:
  explicit Mixer(int64_t channels) : channels_(channels), planes_(channels) {}

  // Valid until the next call.
  const float* const* mix(const libav::Frame& frame, Channels layout, int64_t rate);

 private:
  const int64_t channels_;
  Planes planes_;
  libav::Owned<libav::Resampler> mixer_;
  Channels layout_;
  int format_ = -1;
};

// Resamples float planes. A thread may have only one at a time, because all of a thread's share one of FFmpeg's
// resamplers: computing its filter takes longer than resampling a clip.
class RateChanger {
 public:
  RateChanger(int64_t channels, int64_t from_rate, int64_t to_rate);

  // The samples that this input completes, valid until the next call. Null planes stand for the end of the input.
  std::pair<const float* const*, int64_t> take(const float* const* planes, int64_t count);

  // How many input samples on each side of an output sample can affect it, at most.
  static int64_t reach(int64_t from_rate, int64_t to_rate);

 private:
  const int64_t from_rate_, to_rate_;
  Planes planes_;
  libav::Resampler* resampler_ = nullptr;  // null where the rates are equal
};

}  // namespace torchvid
