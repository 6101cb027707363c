// The operations on vectors that a conversion needs, for any processor. The other variants must do the same.
#include <bit>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "kernel/host/convert.h"

#ifdef __clang__
#define TORCHVID_SHUFFLE(a, b, Indices, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TORCHVID_SHUFFLE(a, b, Indices, ...) __builtin_shuffle(a, b, Indices{__VA_ARGS__})
#endif

namespace torchvid::host {
namespace {

struct Portable {
  // A variant that has a window also needs load() for offsets, and shuffle(samples, offsets), which gives each lane
  // samples[offset % kShape.window].
  static constexpr VectorShape kShape{.lanes = 4, .window = 0};
  static constexpr bool kClipsBytes = false;  // whether the functions that store bytes take values outside 0..255
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int __attribute__((vector_size(16)));
  using Shorts = uint16_t __attribute__((vector_size(16)));
  using Bytes = uint8_t __attribute__((vector_size(16)));
  static_assert(std::endian::native == std::endian::little);

  // No address need be aligned, and nothing is touched beyond one element for each lane.
  static TORCHVID_INLINE Floats load(const float* from) { return get<Floats>(from); }

  static TORCHVID_INLINE Floats load(const uint16_t* from) {
    using Longs = uint64_t __attribute__((vector_size(16)));
    return widen(Shorts(Longs{get<uint64_t>(from)}));
  }

  static TORCHVID_INLINE Floats load(const uint8_t* from) {
    const auto bytes = Bytes(Ints{get<int>(from)});
    return widen(
        Shorts(TORCHVID_SHUFFLE(bytes, Bytes{}, Bytes, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)));
  }

  static TORCHVID_INLINE void store(float* to, Floats values) { std::memcpy(to, &values, sizeof(values)); }

  template <typename As>
  static TORCHVID_INLINE void store(uint16_t* to, Floats values, As) {
    for (int lane = 0; lane < 4; ++lane) to[lane] = As::round(values[lane]);
  }

  // These two round to the nearest level, and ties to the even one.
  static TORCHVID_INLINE void store_planar_bytes(uint8_t* to, int64_t channel_stride, Floats r, Floats g, Floats b) {
    const auto channels = Ints(low_bytes(low_bytes(levels(r), levels(g)), low_bytes(levels(b), levels(b))));
    for (int channel = 0; channel < 3; ++channel) {
      const int four = channels[channel];
      std::memcpy(to + channel * channel_stride, &four, 4);
    }
  }

  static TORCHVID_INLINE void store_interleaved_bytes(uint8_t* to, Floats r, Floats g, Floats b) {
    const Ints pixels = (Ints(levels(r)) & 0xff) | (Ints(levels(g)) & 0xff) << 8 | (Ints(levels(b)) & 0xff) << 16;
    for (int lane = 0; lane < 4; ++lane) {
      const int pixel = pixels[lane];
      std::memcpy(to + 3 * lane, &pixel, lane < 3 ? 4 : 3);  // the next pixel overwrites the fourth byte
    }
  }

  static TORCHVID_INLINE Floats clip(Floats values, float low, float high) {
#ifdef __SSE__  // GCC would spend four instructions on each comparison
    return _mm_max_ps(_mm_min_ps(values, _mm_set1_ps(high)), _mm_set1_ps(low));
#else
    values = values < high ? values : high;
    return values > low ? values : low;
#endif
  }

  // The sums of neighbouring lanes: first those of `a`, then those of `b`.
  static TORCHVID_INLINE Floats add_pairs(Floats a, Floats b) {
    return TORCHVID_SHUFFLE(a, b, Ints, 0, 2, 4, 6) + TORCHVID_SHUFFLE(a, b, Ints, 1, 3, 5, 7);
  }

  static TORCHVID_INLINE Floats reverse(Floats a) { return TORCHVID_SHUFFLE(a, a, Ints, 3, 2, 1, 0); }

  // The lanes of `a` and `b` in turn.
  static TORCHVID_INLINE std::array<Floats, 2> interleave(Floats a, Floats b) {
    return {TORCHVID_SHUFFLE(a, b, Ints, 0, 4, 1, 5), TORCHVID_SHUFFLE(a, b, Ints, 2, 6, 3, 7)};
  }

 private:
  template <typename Value>
  static TORCHVID_INLINE Value get(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof(value));
    return value;
  }

  static TORCHVID_INLINE Floats widen(Shorts samples) {
    return __builtin_convertvector(Ints(TORCHVID_SHUFFLE(samples, Shorts{}, Shorts, 0, 8, 1, 9, 2, 10, 3, 11)), Floats);
  }

  // Each lane's level, in the first of its four bytes. From 2^23 on, the last bit of a float counts ones.
  static TORCHVID_INLINE Bytes levels(Floats values) { return Bytes(values + 0x1p23f); }

  static TORCHVID_INLINE Bytes low_bytes(Bytes a, Bytes b) {
    return TORCHVID_SHUFFLE(a, b, Bytes, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  }
};

}  // namespace

const TabulatedCurves kTabulatedCurves;

void convert_portably(const Conversion& conversion, std::span<const Target> targets) {
  convert<Portable>(conversion, targets);
}

}  // namespace torchvid::host
