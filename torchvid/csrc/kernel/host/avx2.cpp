// The operations of kernel/host/portable.cpp, in AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "kernel/host/variants.h"

TORCHVID_BEGIN_TARGET("avx2,fma,f16c")
#include "kernel/host/convert.h"

namespace torchvid::host {
namespace {

struct Avx2 {
  static constexpr VectorShape kShape{.lanes = 8, .window = 8};
  static constexpr bool kClipsBytes = true;
  using Floats = float __attribute__((vector_size(32)));
  using Ints = uint32_t __attribute__((vector_size(32)));

  static TORCHVID_INLINE Floats load(const float* from) { return _mm256_loadu_ps(from); }
  static TORCHVID_INLINE Ints load(const int* from) {
    return Ints(_mm256_loadu_ps(reinterpret_cast<const float*>(from)));
  }

  static TORCHVID_INLINE Floats load(const uint8_t* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
  }

  static TORCHVID_INLINE Floats load(const uint16_t* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }

  static TORCHVID_INLINE void store(float* to, Floats values) { _mm256_storeu_ps(to, values); }

  static TORCHVID_INLINE void store(uint16_t* to, Floats values, AsFloat16) {
    put<16>(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static TORCHVID_INLINE void store(uint16_t* to, Floats values, AsBfloat16) {
    const auto bits = Ints(values);
    const auto halves = __m256i((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    put<16>(to, _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
  }

  static TORCHVID_INLINE void store_planar_bytes(uint8_t* to, int64_t channel_stride, Floats r, Floats g, Floats b) {
    const __m256i bytes = _mm256_permutevar8x32_epi32(pack(r, g, b), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    const __m128i red_and_green = _mm256_castsi256_si128(bytes);
    put<8>(to, red_and_green), put<8>(to + channel_stride, _mm_unpackhi_epi64(red_and_green, red_and_green));
    put<8>(to + 2 * channel_stride, _mm256_extracti128_si256(bytes, 1));
  }

  static TORCHVID_INLINE void store_interleaved_bytes(uint8_t* to, Floats r, Floats g, Floats b) {
    const __m128i by_pixel = _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0);
    const __m256i halves = _mm256_shuffle_epi8(pack(r, g, b), _mm256_broadcastsi128_si256(by_pixel));
    const __m256i bytes = _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
    put<16>(to, _mm256_castsi256_si128(bytes)), put<8>(to + 16, _mm256_extracti128_si256(bytes, 1));
  }

  static TORCHVID_INLINE Floats clip(Floats values, float low, float high) {
    return _mm256_max_ps(_mm256_min_ps(values, _mm256_set1_ps(high)), _mm256_set1_ps(low));
  }

  static TORCHVID_INLINE Floats add_pairs(Floats a, Floats b) {
    const Floats in_halves = _mm256_shuffle_ps(a, b, 0b10'00'10'00) + _mm256_shuffle_ps(a, b, 0b11'01'11'01);
    return Floats(_mm256_permute4x64_pd(__m256d(in_halves), 0b11'01'10'00));
  }

  static TORCHVID_INLINE Floats reverse(Floats a) {
    return _mm256_permutevar8x32_ps(a, _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
  }

  static TORCHVID_INLINE std::array<Floats, 2> interleave(Floats a, Floats b) {
    const __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return {_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31)};
  }

  static TORCHVID_INLINE Floats shuffle(const float* window, Ints offsets) {
    return _mm256_permutevar8x32_ps(load(window), __m256i(offsets));
  }

 private:
  template <int kBytes>
  static TORCHVID_INLINE void put(void* to, __m128i bytes) {
    std::memcpy(to, &bytes, kBytes);
  }

  // Each 16 bytes hold four pixels, as RRRR GGGG BBBB BBBB.
  static TORCHVID_INLINE __m256i pack(Floats r, Floats g, Floats b) {
    const __m256i red = _mm256_cvtps_epi32(r), green = _mm256_cvtps_epi32(g), blue = _mm256_cvtps_epi32(b);
    return _mm256_packus_epi16(_mm256_packs_epi32(red, green), _mm256_packs_epi32(blue, blue));
  }
};

}  // namespace

void convert_with_avx2(const Conversion& conversion, std::span<const Target> targets) {
  convert<Avx2>(conversion, targets);
}

}  // namespace torchvid::host
TORCHVID_END_TARGET
#endif
