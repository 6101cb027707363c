// An NVDEC decoder, which may be resized between videos.
#pragma once

#include <span>

#include "codec.h"
#include "cuda/nvcuvid.h"
#include "cuda/runtime.h"
#include "kernel/records.h"

namespace torchvid {

// What a decoder is made for, and cannot change.
struct DecoderKind {
  DecoderKind(Codec codec, bool is_444, int64_t depth);
  nvcuvid::SurfaceFormat surface_format() const;
  auto operator<=>(const DecoderKind&) const = default;

  nvcuvid::CodecId codec;
  nvcuvid::Chroma chroma;
  unsigned extra_depth;
};

inline unsigned round_up(unsigned value, unsigned step) { return (value + step - 1) / step * step; }

struct Dimensions {
  bool holds(const Dimensions& other) const {
    return width >= other.width && height >= other.height && surfaces >= other.surfaces;
  }

  unsigned width = 0, height = 0, surfaces = 0;
};

class Decoder {
 public:
  Decoder(const DecoderKind& kind, const Dimensions& capacity);
  Decoder(const Decoder&) = delete;
  ~Decoder();

  void resize(unsigned width, unsigned height);
  void decode(nvcuvid::CodedPicture& picture);

  // Sleeps until a surface is decoded, and returns whether that went without an error. With `can_dawdle` it polls less
  // often, which the scheduler allows when a late answer would delay nothing.
  bool await(int surface, bool can_dawdle);

  // Queues the conversion of the part of a decoded surface that is `shown`.
  void convert(int surface, const nvcuvid::Rectangle<int>& shown, std::span<const Target> targets);
  void await_conversions() { stream_.wait(); }
  // The same for cleaning up after a failure. It ignores errors.
  void await_conversions_quietly() noexcept { cudaStreamSynchronize(stream_.get()); }

  const DecoderKind kind;
  const Dimensions capacity;

 private:
  nvcuvid::DecoderHandle handle_ = nullptr;
  unsigned width_, height_;
  // Each decoder has its own stream, so that its conversions stay in order when it passes from one thread to another.
  UrgentStream stream_;
};

}  // namespace torchvid
