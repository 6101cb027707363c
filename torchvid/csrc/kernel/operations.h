// The arithmetic of the pixel operations, stated once for the CPU and for CUDA. It follows torchvision's for uint8.
//
// Thresholds and tables magnify a difference of one level, so every device must get the very same levels. Hence most
// of this is in integers, and no rounded product of floats feeds straight into a sum, which some processors would fuse.
#pragma once

#include "kernel/arithmetic.h"
#include "kernel/program.h"

namespace torchvid {

inline constexpr int kWhite = 255;

template <typename T>
TORCHVID_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

TORCHVID_INLINE int level(Pixel pixel, int channel) { return pixel >> 8 * channel & kWhite; }

// The pixel whose levels are `level_of(channel)`.
template <typename Function>
TORCHVID_INLINE Pixel make_pixel(Function level_of) {
  return level_of(0) | level_of(1) << 8 | level_of(2) << 16;
}

// 0.2989 R + 0.587 G + 0.114 B.
TORCHVID_INLINE int grey_of(Pixel pixel, bool as_pillow) {
  const int half = as_pillow << 21;
  return (1253678 * level(pixel, 0) + 2462057 * level(pixel, 1) + 478151 * level(pixel, 2) + half) >> 22;
}

// Takes a level `factor` times as far from `base`. Brightness, contrast, saturation and sharpness differ in the base.
TORCHVID_INLINE int blend(int value, float base, Blending blending) {
  const float distance = clip(blending.factor * (value - base), -base, kWhite - base);
  return static_cast<int>(distance + (base + 0.5f * blending.as_pillow));
}

TORCHVID_INLINE Pixel blend_all(Pixel pixel, float base, Blending blending) {
  return make_pixel([=](int channel) { return blend(level(pixel, channel), base, blending); });
}

// Turning the hue keeps the largest and the smallest level. So the colour moves round a hexagon whose sides are as long
// as their difference, and nothing needs dividing.
TORCHVID_INLINE Pixel turn_hue(Pixel pixel, int shift) {
  const int r = level(pixel, 0), g = level(pixel, 1), b = level(pixel, 2);
  const int top = larger(larger(r, g), b), side = top - smaller(smaller(r, g), b), lap = 6 * side;
  const auto wrapped = [=](int place) { return place >= lap ? place - lap : place; };
  const int before = wrapped(top == r ? lap + g - b : top == g ? 2 * side + b - r : 4 * side + r - g);
  const int after = wrapped(before + ((side * shift + (1 << (kHueBits - 1))) >> kHueBits));
  return make_pixel([=](int channel) {
    const int place = wrapped(after + (5 - 2 * channel) * side);
    return top - clip(smaller(place, 4 * side - place), 0, side);
  });
}

// The least and the greatest level of each channel.
struct Extremes {
  int low[3], high[3];

  static TORCHVID_INLINE Extremes of(Pixel pixel) {
    const int r = level(pixel, 0), g = level(pixel, 1), b = level(pixel, 2);
    return {{r, g, b}, {r, g, b}};
  }

  TORCHVID_INLINE Extremes operator+(const Extremes& other) const {
    return {{smaller(low[0], other.low[0]), smaller(low[1], other.low[1]), smaller(low[2], other.low[2])},
            {larger(high[0], other.high[0]), larger(high[1], other.high[1]), larger(high[2], other.high[2])}};
  }
};

// Takes a channel's extremes to black and white, unless they are equal.
struct Stretching {
  TORCHVID_INLINE Stretching(int low, int high)
      : low(high > low ? low : 0), step(high > low ? (high - low) * (1.0f / kWhite) : 1) {}

  TORCHVID_INLINE int operator()(int value) const { return smaller(static_cast<int>((value - low) / step), kWhite); }

  int low;
  float step;
};

// A channel's histogram, which becomes the table that equalises it.
struct Equalizer {
  // Replaces each count by that of the lower levels.
  TORCHVID_INLINE void accumulate() {
    int below = 0, below_brightest = 0;
    for (int& entry : entries) {
      const int count = entry;
      if (count > 0) below_brightest = below;
      entry = below, below += count;
    }
    step = below_brightest / kWhite;
  }

  TORCHVID_INLINE void tabulate(int value) {
    entries[value] = step ? smaller((entries[value] + step / 2) / step, kWhite) : value;
  }

  int entries[kHistogramBins];
  int step;
};

// A frame that is being worked on.
struct Image {
  TORCHVID_INLINE Pixel* row(int64_t y) const { return pixels + y * width; }
  // The nearest pixel that there is.
  TORCHVID_INLINE Pixel near(int x, int y) const {
    return pixels[clip(y, 0, height - 1) * width + clip(x, 0, width - 1)];
  }
  TORCHVID_INLINE bool holds(int x, int y) const { return (x >= 0) & (x < width) & (y >= 0) & (y < height); }

  Pixel* pixels;
  int height, width;
};

// For a pixel that has all eight neighbours. The base is their mean, with the pixel itself counted five times.
TORCHVID_INLINE Pixel sharpen(const Image& image, int64_t x, int64_t y, Blending blending) {
  const Pixel *above = image.row(y - 1) + x, *own = image.row(y) + x, *below = image.row(y + 1) + x;
  // Red and blue lie far enough apart to be summed in one word.
  const auto sum = [=](Pixel mask) {
    const auto three = [=](const Pixel* at) { return (at[-1] & mask) + (at[0] & mask) + (at[1] & mask); };
    return three(above) + three(own) + three(below) + 4 * (own[0] & mask);
  };
  const Pixel red_and_blue = sum(0xff00ff), green = sum(0xff00);
  return make_pixel([=](int channel) {
    const int total = channel == 0 ? red_and_blue & 0xffff : channel == 1 ? green >> 8 : red_and_blue >> 16;
    return blend(level(own[0], channel), static_cast<int>((total + 6.5f) * (1.0f / 13)), blending);
  });
}

// Mirrors a position about the first and the last pixel until it lies between them.
TORCHVID_INLINE int reflect(int position, int size) {
  if (size == 1) return 0;
  while (position < 0 || position >= size) position = position < 0 ? -position : 2 * (size - 1) - position;
  return position;
}

// Blurs up to kCount pixels of a row from column `x` on. The CPU takes many, so that each tap is a vector operation.
template <int kCount>
TORCHVID_INLINE void blur_pixels(const Image& from, const Blur& blur, int x, int y, Pixel* to) {
  int sums[3][kCount] = {};
  for (int tap = -blur.radius; tap <= blur.radius; ++tap) {
    const int weight = blur.weights[tap < 0 ? -tap : tap], first = blur.is_across ? x + tap : x;
    const Pixel* row = from.row(blur.is_across ? y : reflect(y + tap, from.height));
    Pixel mirrored[kCount];
    const bool is_inside = first >= 0 && first + kCount <= from.width;
    if (!is_inside) {
      for (int i = 0; i < kCount; ++i) mirrored[i] = row[reflect(first + i, from.width)];
    }
    const auto add = [&](const Pixel* pixels) {
      for (int i = 0; i < kCount; ++i) {
        for (int channel = 0; channel < 3; ++channel) sums[channel][i] += weight * level(pixels[i], channel);
      }
    };
    is_inside ? add(row + first) : add(mirrored);
  }
  constexpr int kHalf = 1 << (Blur::kWeightBits - 1);
  for (int64_t i = 0, count = smaller(kCount, from.width - x); i < count; ++i) {
    to[i] = make_pixel([&](int channel) { return (sums[channel][i] + kHalf) >> Blur::kWeightBits; });
  }
}

// Where a warp reads, along one axis.
struct Position {
  static constexpr int kBits = 11, kOne = 1 << kBits;

  TORCHVID_INLINE Position(const int64_t (&row)[3], int64_t x, int64_t y) {
    const uint64_t place = row[0] * x + (row[1] * y + row[2]);
    pixel = static_cast<int>(place >> Warp::kFractionBits);
    const int fine = static_cast<uint32_t>(place) >> (Warp::kFractionBits - kBits - 1);
    const int from_centre = ((fine + 1) >> 1) - kOne / 2;
    first = pixel + (from_centre >> kBits), fraction = from_centre & (kOne - 1);
  }

  // For the pixels from `first - 1` on. Pillow's warps use Keys' cubic with a = -1.
  TORCHVID_INLINE int cubic_weight(int tap) const {
    const int rest = kOne - fraction, product = fraction * rest >> kBits;
    const int early = product * rest >> kBits, late = product - early;
    return tap == 0 ? -early : tap == 1 ? rest + early : tap == 2 ? fraction + late : -late;
  }

  int pixel;     // that holds it
  int first;     // the last pixel whose centre is not beyond it
  int fraction;  // of the way from that centre to the next
};

// Levels, each times a weight of 2 * Position::kBits bits.
struct WeightedSum {
  static constexpr int kBits = 2 * Position::kBits;

  TORCHVID_INLINE void add(Pixel pixel, int weight) {
    for (int channel = 0; channel < 3; ++channel) totals[channel] += weight * level(pixel, channel);
  }

  int totals[3] = {};
};

// Pillow repeats the outermost pixels, rounds down, and cuts to the fill at the frame's edge.
template <int kTaps>
TORCHVID_INLINE Pixel sample_as_pillow(const Image& image, const Position& x, const Position& y) {
  const auto weight = [](const Position& at, int tap) {
    return kTaps == 4 ? at.cubic_weight(tap) : tap ? at.fraction : Position::kOne - at.fraction;
  };
  constexpr int kBefore = kTaps / 2 - 1;
  WeightedSum sum;
  TORCHVID_UNROLL
  for (int tap = 0; tap < kTaps * kTaps; ++tap) {
    const int column = tap % kTaps, row = tap / kTaps;
    sum.add(image.near(x.first + column - kBefore, y.first + row - kBefore), weight(x, column) * weight(y, row));
  }
  return make_pixel([&](int channel) { return clip(sum.totals[channel] >> WeightedSum::kBits, 0, kWhite); });
}

// torchvision takes all beyond the frame for black. Given a fill, it then fades that result into it.
template <bool kFades>
TORCHVID_INLINE Pixel sample_as_torchvision(const Image& image, const Position& x, const Position& y, Pixel fill) {
  const auto weight = [](const Position& at, int tap, int size) {
    const bool is_inside = static_cast<unsigned>(at.first + tap) < static_cast<unsigned>(size);
    return is_inside ? tap ? at.fraction : Position::kOne - at.fraction : 0;
  };
  WeightedSum sum;
  int covered = 0;
  TORCHVID_UNROLL
  for (int tap = 0; tap < 4; ++tap) {
    const int share = weight(x, tap % 2, image.width) * weight(y, tap / 2, image.height);
    sum.add(image.near(x.first + tap % 2, y.first + tap / 2), share), covered += share;
  }
  constexpr int kHalf = 1 << (WeightedSum::kBits - 1);
  return make_pixel([&](int channel) {
    const int total = sum.totals[channel], base = level(fill, channel) << WeightedSum::kBits;
    const int faded = base + ((total - base) >> Position::kBits) * (covered >> Position::kBits);
    return ((kFades ? faded : total) + kHalf) >> WeightedSum::kBits;
  });
}

template <Sampling kSampling>
TORCHVID_INLINE Pixel warp_pixel(const Image& image, const Warp& warp, int64_t column, int64_t row) {
  const Position x(warp.matrix[0], column, row), y(warp.matrix[1], column, row);
  if constexpr (kSampling == Sampling::kBilinear || kSampling == Sampling::kBilinearUnfilled) {
    return sample_as_torchvision<kSampling == Sampling::kBilinear>(image, x, y, warp.fill);
  } else {
    const Pixel sample = kSampling == Sampling::kNearest          ? image.near(x.pixel, y.pixel)
                         : kSampling == Sampling::kPillowBilinear ? sample_as_pillow<2>(image, x, y)
                                                                  : sample_as_pillow<4>(image, x, y);
    // Not a branch, which would keep the CPU from reading with vectors.
    const Pixel kept = -static_cast<Pixel>(image.holds(x.pixel, y.pixel));
    return (sample & kept) | (warp.fill & ~kept);
  }
}

// The finaliser of MurmurHash3.
TORCHVID_INLINE uint32_t scramble(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// The `index`-th of a seed's standard normal values, near enough: twelve random bytes sum to a deviation of 256.
TORCHVID_INLINE float normal_noise(uint32_t seed, uint32_t index) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9u, kEvenBytes = 0xff00ff;
  uint32_t pairs = 0;
  TORCHVID_UNROLL
  for (uint32_t word = 0; word < 3; ++word) {
    const uint32_t bits = scramble(scramble(seed) + (3 * index + word) * kGoldenRatio);
    pairs += (bits & kEvenBytes) + (bits >> 8 & kEvenBytes);
  }
  return (static_cast<int>((pairs & 0xffff) + (pairs >> 16)) - 6 * kWhite) * (1.0f / 256);
}

// The level that the usual mean of 0.45 and deviation of 0.225 would normalise to this noise. The product is exact.
TORCHVID_INLINE float noise_as_level(float noise) { return clip(114.75f + 57.375f * noise, 0.0f, 255.0f); }

}  // namespace torchvid
