// The resize and colour arithmetic, stated once for the CPU and for CUDA.
//
// Each plane is resampled from the box to the output size, with the antialiased filters of Pillow and torch. The
// result is converted to RGB, clipped, tone-mapped if it is HDR, and normalised. A border around it takes one value
// for each channel. Pixels count from the picture's corner, so those of the border before it are negative.
#pragma once

#include <cmath>
#include <cstring>

#include "kernel/records.h"

#ifdef __CUDACC__
#define TORCHVID_INLINE __host__ __device__ __forceinline__
#else
#define TORCHVID_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define TORCHVID_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define TORCHVID_UNROLL
#else
#define TORCHVID_UNROLL _Pragma("GCC unroll 16")
#endif

namespace torchvid {

// Comparisons vectorise where fminf and fmaxf do not.
template <typename T>
TORCHVID_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
TORCHVID_INLINE T clip(T value, T low, T high) {
  return larger(value < high ? value : high, low);
}

// The samples [first, last) that make one output pixel.
struct Taps {
  int first, last;
  float centre;
};

// Maps output pixels to the samples of one plane, in one direction. Sample j covers [j, j + 1).
struct Axis {
  float start, step;
  float radius, inverse_width;  // of the filter, in samples
  int low, high;
  bool is_bicubic;

  TORCHVID_INLINE Taps taps(int pixel) const {
    const float centre = start + (pixel + 0.5f) * step;
    const int first = clip(static_cast<int>(floorf(centre - radius + 0.5f)), low, high - 1);
    const int last = clip(static_cast<int>(ceilf(centre + radius - 0.5f)), first + 1, high);
    return {first, last, clip(centre, first - 0.25f, last + 0.25f)};  // so the weights never sum to zero
  }

  // Not normalised: divide by the sum over the taps.
  TORCHVID_INLINE float weight(const Taps& taps, int sample) const {
    const float x = fabsf(sample + 0.5f - taps.centre) * inverse_width;
    if (!is_bicubic) return larger(1 - x, 0.0f);
    // Keys' cubic with a = -1/2.
    return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : x < 2 ? ((-0.5f * x + 2.5f) * x - 4) * x + 2 : 0;
  }
};

// `length` is the picture's in pixels, and the plane has one sample for every 2^shift of them.
inline Axis make_axis(const Extent& extent, int64_t length, int64_t shift, bool is_bicubic) {
  constexpr double kRounding = 1e-6;  // of whole pixels that came as fractions
  const double share = 1 << shift, site = 0.5 + extent.chroma_site * (share - 1);
  const auto to_samples = [&](double pixels) { return (pixels - site) / share + 0.5; };
  const double step = (extent.end - extent.start) * length / extent.size / share, width = larger(step, 1.0);
  // The filter may read the samples that the outermost pixels within the bounds are interpolated from.
  const double first_pixel = std::floor(extent.low * length + kRounding) + 0.5;
  const double last_pixel = std::ceil(extent.high * length - kRounding) - 0.5;
  const int samples = (length + (1 << shift) - 1) >> shift;
  const int low = clip<int>(std::floor(to_samples(first_pixel) - 0.5), 0, samples - 1);
  const int high = clip<int>(std::ceil(to_samples(last_pixel) + 0.5), low + 1, samples);
  return {static_cast<float>(std::round(to_samples(extent.start * length) / kRounding) * kRounding),
          static_cast<float>(step),
          static_cast<float>(is_bicubic ? 2 * width : width),
          static_cast<float>(1 / width),
          low,
          high,
          is_bicubic};
}

struct Resampling {
  Axis x, y;
};

// Everything that the kernel needs for one frame.
struct Conversion {
  Picture picture;
  View view;
  Resampling luma, chroma;
  float to_8_bits;

  Conversion(const Picture& picture, const View& view)
      : picture(picture),
        view(view),
        luma(resampling(0, 0)),
        chroma(resampling(picture.chroma_shift_x, picture.chroma_shift_y)),
        to_8_bits(std::ldexp(1.0f, 8 - picture.depth - picture.padding_bits)) {}

 private:
  Resampling resampling(int64_t shift_x, int64_t shift_y) const {
    return {make_axis(view.x, picture.width, shift_x, view.is_bicubic),
            make_axis(view.y, picture.height, shift_y, view.is_bicubic)};
  }
};

inline constexpr float kNeutralChroma = 128;

struct Rgb {
  float r, g, b;
};

TORCHVID_INLINE Rgb to_rgb(const View& view, float y, float u, float v) {
  const auto& m = view.to_rgb;
  return {clip(m[0][0] * y + m[0][3] + m[0][1] * u + m[0][2] * v, 0.0f, 1.0f),
          clip(m[1][0] * y + m[1][3] + m[1][1] * u + m[1][2] * v, 0.0f, 1.0f),
          clip(m[2][0] * y + m[2][3] + m[2][1] * u + m[2][2] * v, 0.0f, 1.0f)};
}

// The transfer functions of ITU-R BT.2100 and BT.1886, each on 0..1. Light is in units of 100 cd/m2.
struct ExactCurves {
  static constexpr float kPeak = 10;

  TORCHVID_INLINE float pq_to_light(float signal) const {
    const float root = powf(signal, 1 / 78.84375f);
    return 100 * powf(larger(root - 0.8359375f, 0.0f) / (18.8515625f - 18.6875f * root), 1 / 0.1593017578125f);
  }
  TORCHVID_INLINE float hlg_to_scene(float signal) const {
    return signal <= 0.5f ? signal * signal / 3 : (expf((signal - 0.55991073f) / 0.17883277f) + 0.28466892f) / 12;
  }
  TORCHVID_INLINE float hlg_gain(float scene_luminance) const { return kPeak * powf(scene_luminance, 0.2f); }
  TORCHVID_INLINE float to_sdr_signal(float light) const { return powf(light, 1 / 2.4f); }
};

// John Hable's filmic curve, with its common factor of `light` taken out so that black needs no special case.
TORCHVID_INLINE float filmic_gain(float light) {
  return (0.14f * light + 0.05f / 3) / (light * (0.15f * light + 0.5f) + 0.06f);
}

// The curve scales all channels by what it does to the brightest, which keeps hues, and takes 1000 cd/m2 to white.
template <typename Curves>
TORCHVID_INLINE Rgb tone_map(const View& view, Rgb signal, const Curves& curves) {
  Rgb light;
  if (view.transfer == Transfer::kPq) {
    light = {curves.pq_to_light(signal.r), curves.pq_to_light(signal.g), curves.pq_to_light(signal.b)};
  } else {
    light = {curves.hlg_to_scene(signal.r), curves.hlg_to_scene(signal.g), curves.hlg_to_scene(signal.b)};
    const float gain = curves.hlg_gain(0.2627f * light.r + 0.6780f * light.g + 0.0593f * light.b);
    light = {light.r * gain, light.g * gain, light.b * gain};
  }
  const auto& m = view.to_display_primaries;
  const float r = m[0][0] * light.r + m[0][1] * light.g + m[0][2] * light.b;
  const float g = m[1][0] * light.r + m[1][1] * light.g + m[1][2] * light.b;
  const float b = m[2][0] * light.r + m[2][1] * light.g + m[2][2] * light.b;
  const float gain = filmic_gain(larger(larger(r, g), b)) / (ExactCurves::kPeak * filmic_gain(ExactCurves::kPeak));
  return {curves.to_sdr_signal(clip(r * gain, 0.0f, 1.0f)), curves.to_sdr_signal(clip(g * gain, 0.0f, 1.0f)),
          curves.to_sdr_signal(clip(b * gain, 0.0f, 1.0f))};
}

TORCHVID_INLINE uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

// Each output type's element, and its rounding to nearest.
struct AsUint8 {
  using Element = uint8_t;
  static TORCHVID_INLINE Element round(float value) { return static_cast<int>(value + 0.5f); }
};

struct AsFloat32 {
  using Element = float;
  static TORCHVID_INLINE Element round(float value) { return value; }
};

struct AsBfloat16 {
  using Element = uint16_t;
  static TORCHVID_INLINE Element round(float value) {
    const uint32_t bits = bits_of(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct AsFloat16 {
  using Element = uint16_t;
  static TORCHVID_INLINE Element round(float value) {
    // Scaling by 2^-112 turns the exponent into a half's, subnormals included.
    const uint32_t magnitude = bits_of(clip(fabsf(value), 0.0f, 65520.0f) * 0x1p-112f);
    return (bits_of(value) >> 16 & 0x8000) | (magnitude + 0xfff + (magnitude >> 13 & 1)) >> 13;
  }
};

template <typename As>
TORCHVID_INLINE typename As::Element to_element(const View& view, int channel, float value) {
  return As::round(value * view.scale[channel] + view.bias[channel]);
}

template <typename Visit>
void with_output_type(Output output, Visit visit) {
  if (output == Output::kUint8) visit(AsUint8());
  if (output == Output::kFloat32) visit(AsFloat32());
  if (output == Output::kFloat16) visit(AsFloat16());
  if (output == Output::kBfloat16) visit(AsBfloat16());
}

template <typename Visit>
void with_sample_type(const Picture& picture, Visit visit) {
  picture.depth > 8 ? visit(uint16_t()) : visit(uint8_t());
}

// One plane of a picture, as samples.
template <typename Sample>
struct Plane {
  const uint8_t* data;
  int64_t pitch;
  int step, width, height;
  int pixels_per_sample;

  TORCHVID_INLINE Plane(const Picture& picture, int index)
      : data(picture.planes[index]), pitch(picture.pitches[index]), step(index ? picture.chroma_step : 1) {
    const int shift_x = index ? picture.chroma_shift_x : 0, shift_y = index ? picture.chroma_shift_y : 0;
    width = (picture.width + (1 << shift_x) - 1) >> shift_x;
    height = (picture.height + (1 << shift_y) - 1) >> shift_y;
    pixels_per_sample = 1 << (shift_x + shift_y);
  }

  TORCHVID_INLINE const Sample* row(int y) const { return reinterpret_cast<const Sample*>(data + y * pitch); }
};

TORCHVID_INLINE int histogram_bin(const Picture& picture, int sample) {
  return sample >> (picture.depth + picture.padding_bits - 8) & (kHistogramBins - 1);
}

}  // namespace torchvid
