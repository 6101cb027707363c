// Runs a program on one frame. It is written for a crew: one CPU thread, or a block of CUDA threads that all run it.
//
// A crew has these members. Each returns once the whole crew has finished, and may make its calls in any order.
//   each(count, f)                calls f(i)
//   each_pixel(height, width, f)  calls f(x, y)
//   total(count, first, f)        is `first`, which must be neutral, plus every f(i)
//   count_levels(image)           adds to `equalizers`, of which there is one for each channel
//   kBlurredAtOnce                how many pixels one thread should blur side by side
#pragma once

#include <type_traits>

#include "kernel/operations.h"

#ifdef __CUDACC__
#define TORCHVID_IN_CREW __device__ __forceinline__
#else
#define TORCHVID_IN_CREW TORCHVID_INLINE
#endif

namespace torchvid {

template <typename Crew>
class Interpreter {
 public:
  // `scratch` holds Program::scratch_pixels().
  TORCHVID_IN_CREW Interpreter(Crew& crew, const FrameFormat& format, void* frame, Pixel* scratch)
      : crew_(crew), format_(format), frame_(frame), image_{scratch, format.height, format.width} {}

  TORCHVID_IN_CREW void run(const Step* step, const Step* end) {
    const bool has_levels = step->operation < Operation::kErase;
    if (has_levels) spare_ = image_.pixels + size(), load();
    for (; step != end && step->operation < Operation::kErase; ++step) apply(*step);
    if (format_.output == Output::kUint8) finish<AsUint8>(has_levels, step, end);
    if (format_.output == Output::kFloat32) finish<AsFloat32>(has_levels, step, end);
    if (format_.output == Output::kFloat16) finish<AsFloat16>(has_levels, step, end);
    if (format_.output == Output::kBfloat16) finish<AsBfloat16>(has_levels, step, end);
  }

 private:
  TORCHVID_IN_CREW int size() const { return image_.height * image_.width; }

  // Calls `visit(offset_of, x, y)`. The usual layouts get constant strides, which let the CPU use vectors.
  template <typename Visit>
  TORCHVID_IN_CREW void each_in(const Strides strides, int height, int width, Visit visit) {
    const auto with = [&](auto offset_of) {
      crew_.each_pixel(height, width, [=](int64_t x, int64_t y) {
        visit([=](int channel) { return y * strides.row + offset_of(x, channel); }, x, y);
      });
    };
    if (strides.column == 1) {
      with([=](int64_t x, int channel) { return x + channel * strides.channel; });
    } else if (strides.column == 3 && strides.channel == 1) {
      with([=](int64_t x, int channel) { return 3 * x + channel; });
    } else {
      with([=](int64_t x, int channel) { return x * strides.column + channel * strides.channel; });
    }
  }

  TORCHVID_IN_CREW void load() {
    const uint8_t* levels = static_cast<const uint8_t*>(frame_);
    const Image image = image_;
    each_in(format_.level_strides, image.height, image.width, [=](auto offset_of, int64_t x, int64_t y) {
      image.row(y)[x] = make_pixel([=](int channel) { return levels[offset_of(channel)]; });
    });
  }

  // Replaces each pixel by a function of that pixel alone.
  template <typename Function>
  TORCHVID_IN_CREW void map(Function function) {
    Pixel* const pixels = image_.pixels;
    crew_.each(size(), [=](int64_t i) { pixels[i] = function(pixels[i]); });
  }

  template <typename Function>
  TORCHVID_IN_CREW void map_levels(Function function) {
    map([=](Pixel pixel) { return make_pixel([=](int channel) { return function(level(pixel, channel), channel); }); });
  }

  // For a step that reads other pixels than it writes. Returns the frame as it was; `image_` is then to be filled.
  TORCHVID_IN_CREW Image turn_over() {
    const Image before = image_;
    image_.pixels = spare_, spare_ = before.pixels;
    return before;
  }

  TORCHVID_IN_CREW void apply(const Step& step) {
    switch (step.operation) {
      case Operation::kBrightness:
      case Operation::kPillowBrightness:
        return blend_with(0, step.blending);
      case Operation::kContrast:
      case Operation::kPillowContrast:
        return blend_with(mean_grey(step.blending.as_pillow), step.blending);
      case Operation::kSaturation:
      case Operation::kPillowSaturation:
        return map([how = step.blending](Pixel pixel) { return blend_all(pixel, grey_of(pixel, how.as_pillow), how); });
      case Operation::kHue:
        return map([shift = step.hue_shift](Pixel pixel) { return turn_hue(pixel, shift); });
      case Operation::kSharpness:
      case Operation::kPillowSharpness:
        return adjust_sharpness(step.blending);
      case Operation::kGrayscale:
        return map([](Pixel pixel) { return grey_of(pixel, false) * 0x010101u; });
      case Operation::kInvert:
        return map([](Pixel pixel) { return pixel ^ 0xffffffu; });
      case Operation::kPosterize:
        return map([mask = step.mask * 0x010101u](Pixel pixel) { return pixel & mask; });
      case Operation::kSolarize:
        return map_levels([threshold = step.solarizing.threshold](int value, int) {
          return value >= threshold ? kWhite - value : value;
        });
      case Operation::kSolarizeAdd:
        return map_levels([threshold = step.solarizing.threshold, amount = step.solarizing.amount](int value, int) {
          return value < threshold ? clip(value + amount, 0, int{kWhite}) : value;
        });
      case Operation::kAutocontrast:
        return stretch_contrast();
      case Operation::kEqualize:
        return equalize();
      case Operation::kBlur:
        return blur(step.blur);
      default:
        return warp(step.warp);
    }
  }

  TORCHVID_IN_CREW void blend_with(float base, Blending blending) {
    map([=](Pixel pixel) { return blend_all(pixel, base, blending); });
  }

  TORCHVID_IN_CREW float mean_grey(bool as_pillow) {
    const Pixel* pixels = image_.pixels;
    const int64_t sum =
        crew_.total(size(), int64_t{0}, [=](int64_t i) { return int64_t{grey_of(pixels[i], as_pillow)}; });
    const float mean = static_cast<float>(sum) / static_cast<float>(size());
    return as_pillow ? floorf(mean + 0.5f) : mean;
  }

  TORCHVID_IN_CREW void stretch_contrast() {
    const Pixel* pixels = image_.pixels;
    const Extremes all =
        crew_.total(size(), Extremes::of(pixels[0]), [=](int64_t i) { return Extremes::of(pixels[i]); });
    const Stretching r(all.low[0], all.high[0]), g(all.low[1], all.high[1]), b(all.low[2], all.high[2]);
    map_levels([=](int value, int channel) { return channel == 0 ? r(value) : channel == 1 ? g(value) : b(value); });
  }

  TORCHVID_IN_CREW void equalize() {
    Equalizer* const channels = crew_.equalizers;
    crew_.each_pixel(3, kHistogramBins, [=](int64_t value, int64_t channel) { channels[channel].entries[value] = 0; });
    crew_.count_levels(image_);
    crew_.each(3, [=](int64_t channel) { channels[channel].accumulate(); });
    crew_.each_pixel(3, kHistogramBins, [=](int64_t value, int64_t channel) { channels[channel].tabulate(value); });
    map_levels([=](int value, int channel) { return channels[channel].entries[value]; });
  }

  // The outermost pixels stay as they are.
  TORCHVID_IN_CREW void adjust_sharpness(Blending blending) {
    const Image from = turn_over(), to = image_;
    crew_.each(size(), [=](int64_t i) { to.pixels[i] = from.pixels[i]; });
    crew_.each_pixel(to.height - 2, to.width - 2,
                     [=](int64_t x, int64_t y) { to.row(y + 1)[x + 1] = sharpen(from, x + 1, y + 1, blending); });
  }

  TORCHVID_IN_CREW void blur(const Blur& settings) {
    constexpr int kCount = Crew::kBlurredAtOnce;
    const Image from = turn_over(), to = image_;
    crew_.each_pixel(to.height, (to.width + kCount - 1) / kCount, [=, &settings](int64_t piece, int64_t y) {
      blur_pixels<kCount>(from, settings, piece * kCount, y, to.row(y) + piece * kCount);
    });
  }

  TORCHVID_IN_CREW void warp(const Warp& settings) {
    if (settings.sampling == Sampling::kNearest) warp_with<Sampling::kNearest>(settings);
    if (settings.sampling == Sampling::kBilinear) warp_with<Sampling::kBilinear>(settings);
    if (settings.sampling == Sampling::kBilinearUnfilled) warp_with<Sampling::kBilinearUnfilled>(settings);
    if (settings.sampling == Sampling::kPillowBilinear) warp_with<Sampling::kPillowBilinear>(settings);
    if (settings.sampling == Sampling::kPillowBicubic) warp_with<Sampling::kPillowBicubic>(settings);
  }

  template <Sampling kSampling>
  TORCHVID_IN_CREW void warp_with(const Warp settings) {
    const Image from = turn_over(), to = image_;
    crew_.each_pixel(to.height, to.width,
                     [=](int64_t x, int64_t y) { to.row(y)[x] = warp_pixel<kSampling>(from, settings, x, y); });
  }

  // Sets the output values of a box to `value_of(channel, x, y)`, which counts from the box's corner.
  template <typename As, typename Function>
  TORCHVID_IN_CREW void write(int top, int left, int height, int width, Function value_of) {
    const Strides strides = format_.strides;
    auto* const corner = static_cast<typename As::Element*>(frame_) + (top * strides.row + left * strides.column);
    each_in(strides, height, width, [=](auto offset_of, int64_t x, int64_t y) {
      const float r = value_of(0, x, y), g = value_of(1, x, y), b = value_of(2, x, y);
      corner[offset_of(0)] = As::round(r), corner[offset_of(1)] = As::round(g), corner[offset_of(2)] = As::round(b);
    });
  }

  template <typename As>
  TORCHVID_IN_CREW void finish(bool has_levels, const Step* step, const Step* end) {
    constexpr bool kKeepsLevels = std::is_same_v<As, AsUint8>;
    if (has_levels) {
      const Image image = image_;
      const FrameFormat format = format_;
      write<As>(0, 0, image.height, image.width, [=](int channel, int64_t x, int64_t y) -> float {
        const int value = level(image.row(y)[x], channel);
        return kKeepsLevels ? value : value * format.scale[channel] + format.bias[channel];
      });
    }
    for (; step != end; ++step) {
      const Erasure box = step->erasure;
      if (step->operation == Operation::kErase) {
        write<As>(box.top, box.left, box.height, box.width,
                  [=](int channel, int64_t, int64_t) { return box.values[channel]; });
      } else {
        write<As>(box.top, box.left, box.height, box.width, [=](int channel, int64_t x, int64_t y) {
          const float noise = normal_noise(box.seed, 3 * static_cast<uint32_t>(y * box.width + x) + channel);
          return kKeepsLevels ? noise_as_level(noise) : noise;
        });
      }
    }
  }

  Crew& crew_;
  const FrameFormat& format_;
  void* const frame_;
  Image image_;
  Pixel* spare_ = nullptr;
};

}  // namespace torchvid
