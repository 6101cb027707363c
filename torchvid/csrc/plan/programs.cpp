#include "plan/programs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace torchvid {
namespace {

using Parameters = std::span<const double>;

constexpr size_t kMaxSteps = 64;
constexpr size_t kParameterCounts[] = {1, 1, 1, 1, 1, 0, 0, 1, 1, 2, 0, 0, 4, 10, 1, 1, 1, 1, 7, 5};  // by operation

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("a program of pixel operations must have ") + what);
}

// By its bits, since this library is compiled on the promise that every float is finite.
bool is_finite(double value) { return (std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) != 0x7ff; }

bool is_whole(double value, double low, double high) {
  return value >= low && value <= high && value == std::floor(value);
}

int nearest_within(double value, int low, int high) { return std::lround(std::clamp<double>(value, low, high)); }

float as_float(double value) { return std::clamp(value, -1e30, 1e30); }

Blur make_blur(bool is_across, double size, double sigma) {
  require(is_whole(size, 1, 2 * Blur::kMaxRadius + 1) && std::fmod(size, 2) == 1, "odd kernel sizes of up to 127");
  require(sigma > 0, "sigmas above 0");
  std::vector<double> curve(static_cast<int>(size) / 2 + 1);
  for (size_t i = 0; i < curve.size(); ++i) curve[i] = std::exp(-0.5 * std::pow(i / std::max(sigma, 1e-3), 2));
  const double scale = (1 << Blur::kWeightBits) / (2 * std::reduce(curve.begin(), curve.end()) - curve[0]);
  // Rounding the running sum keeps the weights' errors from adding up. Taps that come to nothing are left out.
  Blur blur{.is_across = is_across};
  double exact = 0;
  int given = 0;
  for (int i = curve.size() - 1; i > 0; --i) {
    given += blur.weights[i] = std::lround(exact += curve[i] * scale) - given;
    if (given && !blur.radius) blur.radius = i;
  }
  blur.weights[0] = (1 << Blur::kWeightBits) - 2 * given;
  return blur;
}

Warp make_warp(Parameters given, const FrameFormat& format) {
  require(is_whole(given[6], 0, static_cast<int>(Sampling::kPillowBicubic)), "a known way of sampling");
  Warp warp{.sampling = static_cast<Sampling>(given[6])};
  for (const int channel : {0, 1, 2}) warp.fill |= nearest_within(given[7 + channel], 0, 255) << 8 * channel;
  // Each term stays within this many pixels, so that no position overflows. That is far outside any frame.
  constexpr double kReach = 1 << 29;
  const auto fixed = [](double value, double limit) {
    return std::llround(std::ldexp(std::clamp(value, -limit, limit), Warp::kFractionBits));
  };
  for (const int axis : {0, 1}) {
    int64_t* row = warp.matrix[axis];
    row[0] = fixed(given[3 * axis], kReach / format.width), row[1] = fixed(given[3 * axis + 1], kReach / format.height);
    row[2] = fixed(given[3 * axis + 2], kReach) + (row[0] + row[1]) / 2;  // a pixel is read for its centre
  }
  return warp;
}

Erasure make_erasure(Operation operation, Parameters given, const FrameFormat& format) {
  const auto within = [](double start, double length, int size) {
    const int first = nearest_within(start, 0, size);
    return std::pair(first, nearest_within(as_float(start) + double{as_float(length)}, first, size) - first);
  };
  Erasure erasure{};
  std::tie(erasure.top, erasure.height) = within(given[0], given[2], format.height);
  std::tie(erasure.left, erasure.width) = within(given[1], given[3], format.width);
  if (operation == Operation::kEraseWithNoise) {
    require(is_whole(given[4], 0, UINT32_MAX), "seeds of 32 bits");
    erasure.seed = given[4];
    return erasure;
  }
  for (const int channel : {0, 1, 2}) {
    const double value = given[4 + channel];
    erasure.values[channel] = format.output == Output::kUint8 ? nearest_within(value, 0, 255) : as_float(value);
  }
  return erasure;
}

void add_steps(Program& program, Operation operation, Parameters given) {
  const auto first_level_from = [](double threshold) { return nearest_within(std::ceil(threshold), 0, 256); };
  Step step{operation};
  switch (operation) {
    case Operation::kBrightness:
    case Operation::kContrast:
    case Operation::kSaturation:
    case Operation::kSharpness:
      step.blending = {as_float(given[0]), false};
      break;
    case Operation::kPillowBrightness:
    case Operation::kPillowContrast:
    case Operation::kPillowSaturation:
    case Operation::kPillowSharpness:
      step.blending = {as_float(given[0]), true};
      break;
    case Operation::kHue:
      step.hue_shift = std::lround(std::ldexp(6 * (given[0] - std::floor(given[0])), kHueBits));
      break;
    case Operation::kPosterize:
      step.mask = 0xff00 >> nearest_within(given[0], 0, 8) & 0xff;
      break;
    case Operation::kSolarize:
      step.solarizing = {first_level_from(given[0]), 0};
      break;
    case Operation::kSolarizeAdd:
      step.solarizing = {first_level_from(given[1]), nearest_within(given[0], -255, 255)};
      break;
    case Operation::kBlur:
      step.blur = make_blur(true, given[0], given[2]);
      program.steps.push_back(step);
      step.blur = make_blur(false, given[1], given[3]);
      break;
    case Operation::kWarp:
      step.warp = make_warp(given, program.format);
      break;
    case Operation::kErase:
    case Operation::kEraseWithNoise:
      step.erasure = make_erasure(operation, given, program.format);
      break;
    default:
      break;
  }
  program.steps.push_back(step);
}

// A program's 8-bit levels are kept in the frame's own memory until they become output values. If a row's values are
// contiguous, its levels are packed at its start. Otherwise each level is in the first byte of its value.
Strides level_strides(const Strides& strides, int64_t element_size) {
  const auto [channel, row, column] = strides;
  if (column == 1) return {channel * element_size, row * element_size, 1};
  if (column == 3 && channel == 1) return {1, row * element_size, 3};
  return {channel * element_size, row * element_size, column * element_size};
}

}  // namespace

Program make_program(const Framing& framing, const std::array<int64_t, 3>& strides, const Look& look) {
  require(look.output != Output::kHistograms && !look.keeps_yuv, "RGB frames to work on");
  require(framing.program.size() <= kMaxSteps, "at most 64 steps");
  require(framing.size[0] * framing.size[1] <= INT32_MAX / 2, "frames of at most 2^30 pixels");
  Program program{{static_cast<int>(framing.size[0]), static_cast<int>(framing.size[1]), look.output}};
  FrameFormat& format = program.format;
  format.strides = {strides[0], strides[1], strides[2]};
  format.level_strides = level_strides(format.strides, element_size(look.output));
  for (int i = 0; i < 3; ++i) {
    format.scale[i] = 1 / (255 * look.deviation[i]), format.bias[i] = -look.mean[i] / look.deviation[i];
  }
  for (const Parameters step : framing.program) {
    require(std::ranges::all_of(step, is_finite), "finite parameters");
    require(!step.empty() && is_whole(step[0], 0, std::size(kParameterCounts) - 1), "known operations");
    require(step.size() == 1 + kParameterCounts[static_cast<int>(step[0])], "each operation's number of parameters");
    const auto operation = static_cast<Operation>(step[0]);
    const bool follows_erasure = !program.steps.empty() && program.steps.back().operation >= Operation::kErase;
    require(!follows_erasure || operation >= Operation::kErase, "its erasures last");
    add_steps(program, operation, step.subspan(1));
  }
  return program;
}

}  // namespace torchvid
