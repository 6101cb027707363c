// The operations of kernel/host/portable.cpp, in AVX-512.
#ifdef __x86_64__
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // which GCC 12's own intrinsics set off
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#include "kernel/host/variants.h"

TORCHVID_BEGIN_TARGET("avx512bw,avx512vl,fma")
#include "kernel/host/convert.h"

namespace torchvid::host {
namespace {

struct Avx512 {
  static constexpr VectorShape kShape{.lanes = 16, .window = 32};
  static constexpr bool kClipsBytes = true;
  using Floats = float __attribute__((vector_size(64)));
  using Ints = uint32_t __attribute__((vector_size(64)));

  static TORCHVID_INLINE Floats load(const float* from) { return _mm512_loadu_ps(from); }
  static TORCHVID_INLINE Ints load(const int* from) { return Ints(_mm512_loadu_si512(from)); }

  static TORCHVID_INLINE Floats load(const uint8_t* from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }

  static TORCHVID_INLINE Floats load(const uint16_t* from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
  }

  static TORCHVID_INLINE void store(float* to, Floats values) { _mm512_storeu_ps(to, values); }

  static TORCHVID_INLINE void store(uint16_t* to, Floats values, AsFloat16) {
    put(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static TORCHVID_INLINE void store(uint16_t* to, Floats values, AsBfloat16) {
    const auto bits = Ints(values);
    put(to, _mm512_cvtepi32_epi16(__m512i((bits + 0x7fff + (bits >> 16 & 1)) >> 16)));
  }

  static TORCHVID_INLINE void store_planar_bytes(uint8_t* to, int64_t channel_stride, Floats r, Floats g, Floats b) {
    const Ints by_channel{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14};
    const __m512i bytes = _mm512_permutexvar_epi32(__m512i(by_channel), pack(r, g, b));
    put(to, _mm512_castsi512_si128(bytes)), put(to + channel_stride, _mm512_extracti32x4_epi32(bytes, 1));
    put(to + 2 * channel_stride, _mm512_extracti32x4_epi32(bytes, 2));
  }

  static TORCHVID_INLINE void store_interleaved_bytes(uint8_t* to, Floats r, Floats g, Floats b) {
    const __m128i by_pixel = _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0);
    const Ints without_gaps{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
    const __m512i quarters = _mm512_shuffle_epi8(pack(r, g, b), _mm512_broadcast_i32x4(by_pixel));
    const __m512i bytes = _mm512_permutexvar_epi32(__m512i(without_gaps), quarters);
    put(to, _mm512_castsi512_si256(bytes)), put(to + 32, _mm512_extracti32x4_epi32(bytes, 2));
  }

  static TORCHVID_INLINE Floats clip(Floats values, float low, float high) {
    return _mm512_max_ps(_mm512_min_ps(values, _mm512_set1_ps(high)), _mm512_set1_ps(low));
  }

  static TORCHVID_INLINE Floats add_pairs(Floats a, Floats b) {
    const Ints even{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, __m512i(even), b) + _mm512_permutex2var_ps(a, __m512i(even + 1), b);
  }

  static TORCHVID_INLINE Floats reverse(Floats a) {
    return _mm512_permutexvar_ps(__m512i(Ints{15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}), a);
  }

  static TORCHVID_INLINE std::array<Floats, 2> interleave(Floats a, Floats b) {
    const Ints left{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return {_mm512_permutex2var_ps(a, __m512i(left), b), _mm512_permutex2var_ps(a, __m512i(left + 8), b)};
  }

  static TORCHVID_INLINE Floats shuffle(const float* window, Ints offsets) {
    return _mm512_permutex2var_ps(load(window), __m512i(offsets), load(window + kShape.lanes));
  }

 private:
  static TORCHVID_INLINE void put(void* to, __m128i bytes) { _mm_storeu_si128(static_cast<__m128i*>(to), bytes); }
  static TORCHVID_INLINE void put(void* to, __m256i bytes) { _mm256_storeu_si256(static_cast<__m256i*>(to), bytes); }

  // Each 16 bytes hold four pixels, as RRRR GGGG BBBB BBBB.
  static TORCHVID_INLINE __m512i pack(Floats r, Floats g, Floats b) {
    const __m512i red = _mm512_cvtps_epi32(r), green = _mm512_cvtps_epi32(g), blue = _mm512_cvtps_epi32(b);
    return _mm512_packus_epi16(_mm512_packs_epi32(red, green), _mm512_packs_epi32(blue, blue));
  }
};

}  // namespace

void convert_with_avx512(const Conversion& conversion, std::span<const Target> targets) {
  convert<Avx512>(conversion, targets);
}

}  // namespace torchvid::host
TORCHVID_END_TARGET
#endif
