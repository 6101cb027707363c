// Vectors of eight floats, which the compiler maps to whatever the CPU has.
#pragma once

#include <cstddef>

#include "kernel/arithmetic.h"

namespace torchvid {

inline constexpr int kLanes = 8;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(sizeof(float)), may_alias));

#ifdef __clang__
#define TORCHVID_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
using LaneIndices = int __attribute__((vector_size(sizeof(Lanes))));
#define TORCHVID_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, LaneIndices{__VA_ARGS__})
#endif

TORCHVID_INLINE void transpose(const float* from, size_t from_pitch, float* to, size_t to_pitch) {
  Lanes rows[kLanes], pairs[kLanes], fours[kLanes];
  for (int i = 0; i < kLanes; ++i) rows[i] = *reinterpret_cast<const Lanes*>(from + i * from_pitch);
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = TORCHVID_SHUFFLE(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = TORCHVID_SHUFFLE(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < kLanes; i += 2) {
    const int first = i / 4 * 4 + i / 2 % 2;
    fours[i] = TORCHVID_SHUFFLE(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    fours[i + 1] = TORCHVID_SHUFFLE(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < kLanes / 2; ++i) {
    *reinterpret_cast<Lanes*>(to + i * to_pitch) = TORCHVID_SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    *reinterpret_cast<Lanes*>(to + (i + 4) * to_pitch) =
        TORCHVID_SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

}  // namespace torchvid
