// NVDEC decoders, and the shelf that keeps them between runs: creating one takes a hundred times as long as resizing
// it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "codec.h"
#include "cuda/nvcuvid.h"
#include "cuda/runtime.h"
#include "kernel/records.h"

namespace torchvid {

// What a decoder is made for, and cannot change.
struct DecoderKind {
  DecoderKind(Codec codec, bool is_444, int64_t depth);
  nvcuvid::SurfaceFormat surface_format() const;
  bool operator==(const DecoderKind&) const = default;

  nvcuvid::CodecId codec;
  nvcuvid::Chroma chroma;
  unsigned extra_depth;
};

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
  bool await(int surface, bool is_crowded);

  // Queues the conversion of the part of a decoded surface that is `shown`.
  void convert(int surface, const nvcuvid::Rectangle<int>& shown, std::span<const Target> targets);
  void await_conversions() { stream_.wait(); }

  const DecoderKind kind;
  const Dimensions capacity;

 private:
  nvcuvid::DecoderHandle handle_ = nullptr;
  unsigned width_, height_;
  // Its own, so that each use of a mapped surface is ordered after the last whichever thread holds the decoder.
  UrgentStream stream_;
};

class DecoderShelf {
 public:
  explicit DecoderShelf(size_t max_idle) : max_idle_(max_idle) {}

  std::unique_ptr<Decoder> take(const DecoderKind& kind, const Dimensions& needed);
  void put_back(std::unique_ptr<Decoder> decoder);

  // Whether more runs are being decoded than there are engines. Workers keeps it true.
  std::atomic<bool> is_crowded = false;

 private:
  const size_t max_idle_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Decoder>> idle_;  // the longest idle first
};

}  // namespace torchvid
