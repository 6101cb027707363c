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

  // Sleeps until a surface is decoded, and returns whether that went without an error.
  bool await(int surface, bool can_dawdle);

  // Queues the conversion of the part of a decoded surface that is `shown`.
  void convert(int surface, const nvcuvid::Rectangle<int>& shown, std::span<const Target> targets);
  void await_conversions() { stream_.wait(); }
  // The same, after a failure.
  void await_conversions_quietly() noexcept { cudaStreamSynchronize(stream_.get()); }

  const DecoderKind kind;
  const Dimensions capacity;

 private:
  nvcuvid::DecoderHandle handle_ = nullptr;
  unsigned width_, height_;
  // Its own, so that each use of a mapped surface is ordered after the last whichever thread holds the decoder.
  UrgentStream stream_;
};

}  // namespace torchvid
