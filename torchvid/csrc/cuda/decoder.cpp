#include "cuda/decoder.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "cuda/kernel.h"

namespace torchvid {
namespace {

using nvcuvid::api;

// How long await() sleeps between polls. The short nap is about the time to decode one small picture. Polling more
// often would delay the trainer's kernel launches, which take the same lock in the driver.
constexpr std::chrono::microseconds kShortNap(250), kLongNap(1000);
constexpr nvcuvid::Result kNotSupported = 801;

// The whole coded picture goes out unscaled, and the kernel crops it.
template <typename Settings>
void set_size(Settings& settings, unsigned width, unsigned height) {
  settings.width = width, settings.height = height;
  settings.output_width = round_up(width, 2), settings.output_height = round_up(height, 2);
  settings.source = {0, 0, static_cast<short>(settings.output_width), static_cast<short>(settings.output_height)};
}

nvcuvid::CodecId codec_id(Codec codec) {
  switch (codec) {
    case Codec::kH264:
      return nvcuvid::CodecId::kH264;
    case Codec::kHevc:
      return nvcuvid::CodecId::kHevc;
    case Codec::kVp8:
      return nvcuvid::CodecId::kVp8;
    case Codec::kVp9:
      return nvcuvid::CodecId::kVp9;
    case Codec::kAv1:
      return nvcuvid::CodecId::kAv1;
    default:
      throw std::invalid_argument("not a codec for NVDEC");
  }
}

}  // namespace

DecoderKind::DecoderKind(Codec codec, bool is_444, int64_t depth)
    : codec(codec_id(codec)), chroma(is_444 ? nvcuvid::Chroma::k444 : nvcuvid::Chroma::k420), extra_depth(depth - 8) {}

nvcuvid::SurfaceFormat DecoderKind::surface_format() const {
  using enum nvcuvid::SurfaceFormat;
  if (chroma == nvcuvid::Chroma::k444) return extra_depth ? k444Deep : k444;
  return extra_depth ? k420Deep : k420;
}

Decoder::Decoder(const DecoderKind& kind, const Dimensions& capacity)
    : kind(kind), capacity(capacity), width_(capacity.width), height_(capacity.height) {
  const TraceRange range("torchvid: create decoder");
  nvcuvid::DecoderSettings settings{};
  settings.codec = kind.codec, settings.chroma = kind.chroma, settings.extra_depth = kind.extra_depth;
  settings.flags = nvcuvid::kUseEngines;
  settings.max_width = capacity.width, settings.max_height = capacity.height, settings.surfaces = capacity.surfaces;
  settings.output_format = kind.surface_format();
  settings.output_surfaces = 2;
  // Output surfaces are allocated for the first size, so start at the largest.
  set_size(settings, width_, height_);
  nvcuvid::check(api().create_decoder(&handle_, &settings), "create a decoder");
}

Decoder::~Decoder() { api().destroy_decoder(handle_); }

void Decoder::resize(unsigned width, unsigned height) {
  if (width == width_ && height == height_) return;
  nvcuvid::Reconfiguration settings{};
  settings.surfaces = capacity.surfaces;
  set_size(settings, width, height);
  nvcuvid::check(api().reconfigure(handle_, &settings), "change the picture size");
  width_ = width, height_ = height;
}

void Decoder::decode(nvcuvid::CodedPicture& picture) {
  nvcuvid::check(api().decode(handle_, &picture), "decode a picture");
}

// Mapping the surface in convert() would also wait for the picture, but the driver does that by spinning on a core.
bool Decoder::await(int surface, bool can_dawdle) {
  nvcuvid::Status status{};
  while (true) {
    const nvcuvid::Result result = api().get_status(handle_, surface, &status);
    if (result == kNotSupported) return true;  // for some codecs and cards; convert() then waits
    nvcuvid::check(result, "say whether a picture is intact");
    if (status.progress != nvcuvid::Progress::kRunning) break;
    std::this_thread::sleep_for(can_dawdle ? kLongNap : kShortNap);
  }
  return status.progress != nvcuvid::Progress::kFailed && status.progress != nvcuvid::Progress::kConcealed;
}

void Decoder::convert(int surface, const nvcuvid::Rectangle<int>& shown, std::span<const Target> targets) {
  const TraceRange range("torchvid: convert");
  nvcuvid::MapSettings settings{};
  settings.is_progressive = 1;
  settings.stream = stream_.get();
  unsigned long long address = 0;
  unsigned mapped_pitch = 0;
  nvcuvid::check(api().map(handle_, surface, &address, &mapped_pitch, &settings), "map a picture");

  const int64_t shift = kind.chroma == nvcuvid::Chroma::k420, sample_size = kind.extra_depth ? 2 : 1;
  const int64_t pitch = mapped_pitch, plane_size = pitch * round_up(height_, 2), depth = 8 + kind.extra_depth;
  const uint8_t* left = reinterpret_cast<const uint8_t*>(address) + shown.left * sample_size;
  const uint8_t* u = left + plane_size + (shown.top >> shift) * pitch;
  const Picture picture{.planes = {left + shown.top * pitch, u, u + (shift ? sample_size : plane_size)},
                        .pitches = {pitch, pitch, pitch},
                        .width = shown.right - shown.left,
                        .height = shown.bottom - shown.top,
                        .chroma_shift_x = shift,
                        .chroma_shift_y = shift,
                        .chroma_step = 1 + shift,
                        .depth = depth,
                        .padding_bits = 8 * sample_size - depth};
  Launches launches;
  for (const Target& target : targets) launches.add(picture, *target.view, target.address);
  const cudaError_t launched = launches.launch(stream_.get());
  nvcuvid::check(api().unmap(handle_, address), "unmap a picture");
  check(launched, "launch the conversion");
}

}  // namespace torchvid
