#include "cuda/decoder.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "cuda/kernel.h"

namespace torchvid {
namespace {

using nvcuvid::api;

constexpr unsigned kUsualSurfaces = 16;
// Alone, a thread looks again after about one small picture's time. In a crowd another decoder keeps the engine busy
// meanwhile, and frequent looks would hold up the trainer's launches, which take the same lock in the driver.
constexpr std::chrono::microseconds kNapAlone(250), kNapInCrowd(1000);
constexpr nvcuvid::Result kNotSupported = 801;

unsigned round_up(unsigned value, unsigned step) { return (value + step - 1) / step * step; }

// The whole coded picture goes out unscaled, and the kernel crops it.
template <typename Settings>
void set_size(Settings& settings, unsigned width, unsigned height) {
  settings.width = width, settings.height = height;
  settings.output_width = round_up(width, 2), settings.output_height = round_up(height, 2);
  settings.source = {0, 0, static_cast<short>(settings.output_width), static_cast<short>(settings.output_height)};
}

// Room for the sizes that a dataset is likely to hold beside this one, upright ones included.
Dimensions with_headroom(const Dimensions& needed) {
  const unsigned surfaces = std::max(needed.surfaces, kUsualSurfaces);
  for (const unsigned side : {1280u, 1920u}) {
    if (std::max(needed.width, needed.height) <= side) return {side, side, surfaces};
  }
  return {round_up(needed.width, 256), round_up(needed.height, 256), needed.surfaces};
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

Decoder::~Decoder() {
  cudaStreamSynchronize(stream_.get());
  api().destroy_decoder(handle_);
}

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

// The driver would wait in convert() too, but by spinning.
bool Decoder::await(int surface, bool is_crowded) {
  nvcuvid::Status status{};
  while (true) {
    const nvcuvid::Result result = api().get_status(handle_, surface, &status);
    if (result == kNotSupported) return true;  // for some codecs and cards; convert() then waits
    nvcuvid::check(result, "say whether a picture is sound");
    if (status.progress != nvcuvid::Progress::kRunning) break;
    std::this_thread::sleep_for(is_crowded ? kNapInCrowd : kNapAlone);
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
  cudaError_t launched = cudaSuccess;
  for (const Target& target : targets) {
    if (launched == cudaSuccess) launched = convert_on_device(picture, *target.view, target.address, stream_.get());
  }
  nvcuvid::check(api().unmap(handle_, address), "unmap a picture");
  check(launched, "launch the conversion");
}

std::unique_ptr<Decoder> DecoderShelf::take(const DecoderKind& kind, const Dimensions& needed) {
  std::unique_ptr<Decoder> decoder;
  {
    const std::lock_guard lock(mutex_);
    // The longest idle: decoders then take turns, and so do the engines that they are bound to.
    auto found = std::ranges::find_if(idle_, [&](auto& d) { return d->kind == kind && d->capacity.holds(needed); });
    if (found == idle_.end()) found = std::ranges::find_if(idle_, [&](auto& d) { return d->kind == kind; });
    if (found != idle_.end()) decoder = std::move(*found), idle_.erase(found);
  }
  if (!decoder || !decoder->capacity.holds(needed)) {
    // One that is too small makes way for one that covers both sizes.
    const Dimensions old = decoder ? decoder->capacity : needed;
    decoder.reset();
    const Dimensions both{std::max(old.width, needed.width), std::max(old.height, needed.height),
                          std::max(old.surfaces, needed.surfaces)};
    decoder = std::make_unique<Decoder>(kind, with_headroom(both));
  }
  decoder->resize(needed.width, needed.height);
  return decoder;
}

void DecoderShelf::put_back(std::unique_ptr<Decoder> decoder) {
  std::unique_ptr<Decoder> surplus;  // destroyed after the lock is released
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(decoder));
  if (idle_.size() > max_idle_) surplus = std::move(idle_.front()), idle_.erase(idle_.begin());
}

}  // namespace torchvid
