// Compiles the same code once for each of the CPU's instruction sets, and chooses among them.
#pragma once

#define TORCHVID_INLINE_LAMBDA __attribute__((always_inline))

// Functions that are defined between these two may use the named instructions.
#define TORCHVID_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define TORCHVID_BEGIN_TARGET(names) \
  TORCHVID_PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define TORCHVID_END_TARGET TORCHVID_PRAGMA(clang attribute pop)
#else
#define TORCHVID_BEGIN_TARGET(names) TORCHVID_PRAGMA(GCC push_options) TORCHVID_PRAGMA(GCC target(names))
#define TORCHVID_END_TARGET TORCHVID_PRAGMA(GCC pop_options)
#endif

namespace torchvid {

// The widest vectors that this processor has, up to a limit: 512 for AVX-512, 256 for AVX2, or else 128.
inline int usable_vector_bits([[maybe_unused]] int limit) {
#ifdef __x86_64__
  if (limit >= 512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) return 512;
  if (limit >= 256 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 256;
#endif
  return 128;
}

template <auto kFunction>
struct Variants;

// `kFunction`, and all that it calls, is inlined into each variant.
template <typename... Arguments, void (*kFunction)(Arguments...)>
struct Variants<kFunction> {
  __attribute__((flatten)) static void baseline(Arguments... arguments) { kFunction(arguments...); }

#ifdef __x86_64__
  __attribute__((flatten, target("avx2,fma"))) static void avx2(Arguments... arguments) { kFunction(arguments...); }

  __attribute__((flatten, target("avx512bw,avx512vl,fma"))) static void avx512(Arguments... arguments) {
    kFunction(arguments...);
  }
#endif

  static auto widest(int max_vector_bits) {
#ifdef __x86_64__
    if (const int bits = usable_vector_bits(max_vector_bits); bits > 128) return bits == 512 ? avx512 : avx2;
#endif
    return baseline;
  }
};

}  // namespace torchvid
