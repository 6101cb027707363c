// The same code, compiled once for each of the CPU's instruction sets.
#pragma once

namespace torchvid {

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
    if (max_vector_bits >= 512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
      return avx512;
    if (max_vector_bits >= 256 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2;
#endif
    return baseline;
  }
};

}  // namespace torchvid
