// The inverse cosine transform of a block, as factored by Arai, Agui and Nakajima, on eight columns at once.
#pragma once

#include <cmath>
#include <cstring>
#include <numbers>

#include "kernel/lanes.h"

namespace torchvid::jpeg {

// What the factoring leaves to be multiplied into the quantiser of each frequency, across and down.
inline double scale_of(int frequency) {
  return frequency ? std::cos(frequency * std::numbers::pi / 16) / 2 : std::sqrt(0.125);
}

inline void transform_lines(Lanes* v) {
  constexpr float kRoot2 = 1.414213562f, kTwoCos = 1.847759065f, kDifference = 1.082392200f, kSum = 2.613125930f;
  const Lanes sum04 = v[0] + v[4], gap04 = v[0] - v[4], sum26 = v[2] + v[6], turned26 = (v[2] - v[6]) * kRoot2 - sum26;
  const Lanes even[] = {sum04 + sum26, gap04 + turned26, gap04 - turned26, sum04 - sum26};
  const Lanes sum53 = v[5] + v[3], gap53 = v[5] - v[3], sum17 = v[1] + v[7], gap17 = v[1] - v[7];
  const Lanes shared = (gap53 + gap17) * kTwoCos;
  Lanes odd[4] = {sum17 + sum53};
  odd[1] = shared - gap53 * kSum - odd[0];
  odd[2] = (sum17 - sum53) * kRoot2 - odd[1];
  odd[3] = shared - gap17 * kDifference - odd[2];
  for (int i = 0; i < 4; ++i) v[i] = even[i] + odd[i], v[7 - i] = even[i] - odd[i];
}

// Writes a block's samples, and leaves its coefficients zero.
inline void write_block(int32_t* block, const float* quantisers, uint8_t* samples, int64_t pitch) {
  using Integers = int32_t __attribute__((vector_size(sizeof(Lanes)), aligned(sizeof(int32_t)), may_alias));
  using Words = uint32_t __attribute__((vector_size(sizeof(Lanes))));
  Lanes rows[8], columns[8];
  for (int i = 0; i < 8; ++i) {
    Integers& row = reinterpret_cast<Integers*>(block)[i];
    rows[i] = __builtin_convertvector(row, Lanes) * reinterpret_cast<const Lanes*>(quantisers)[i], row = Integers{};
  }
  transform_lines(rows);
  transpose(reinterpret_cast<const float*>(rows), kLanes, reinterpret_cast<float*>(columns), kLanes);
  columns[0] += 128.5f;  // which shifts every sample's level, and makes truncating round
  transform_lines(columns);
  Words halves[2] = {};  // of each row
  for (int x = 0; x < 8; ++x) {
    const Lanes low = columns[x] > 0 ? columns[x] : 0, level = low < 255 ? low : 255;
    halves[x / 4] |= (Words) __builtin_convertvector(level, Integers) << 8 * (x % 4);
  }
  const Words whole[] = {TORCHVID_SHUFFLE(halves[0], halves[1], 0, 8, 1, 9, 4, 12, 5, 13),
                         TORCHVID_SHUFFLE(halves[0], halves[1], 2, 10, 3, 11, 6, 14, 7, 15)};
  constexpr int kPlaces[] = {0, 1, 4, 5, 2, 3, 6, 7};
  for (int y = 0; y < 8; ++y)
    std::memcpy(samples + y * pitch, reinterpret_cast<const char*>(whole) + 8 * kPlaces[y], 8);
}

}  // namespace torchvid::jpeg
