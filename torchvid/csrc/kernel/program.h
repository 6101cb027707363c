// A view's program of pixel operations, as both devices run it. Programs are built in plan/programs.h.
//
// The conversion leaves each frame as 8-bit levels in the frame's own memory, whatever its dtype. The program reads
// those, works on them elsewhere, and puts the output values in their place. So a batch needs no second copy.
#pragma once

#include <vector>

#include "kernel/records.h"

namespace torchvid {

// Mirrored by torchvid.transforms.operations, which lists the parameters.
enum class Operation : int32_t {
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kSharpness,
  kGrayscale,
  kInvert,
  kPosterize,
  kSolarize,
  kSolarizeAdd,
  kAutocontrast,
  kEqualize,
  kBlur,
  kWarp,
  kPillowBrightness,
  kPillowContrast,
  kPillowSaturation,
  kPillowSharpness,
  kErase,
  kEraseWithNoise,
};

enum class Sampling : int32_t { kNearest, kBilinear, kBilinearUnfilled, kPillowBilinear, kPillowBicubic };

using Pixel = uint32_t;  // red in the lowest byte, then green and blue

// torchvision rounds greys and blends down. Pillow, which timm uses, rounds them to the nearest level.
struct Blending {
  float factor;
  bool as_pillow;
};

// One direction of a Gaussian blur.
struct Blur {
  static constexpr int kMaxRadius = 63, kWeightBits = 14;

  bool is_across;
  int radius;
  uint16_t weights[kMaxRadius + 1];  // by distance; those of all the taps sum to one
};

struct Warp {
  static constexpr int kFractionBits = 32;

  int64_t matrix[2][3];  // from an output pixel's column, its row and 1 to where it is read, from the frame's corner
  Sampling sampling;
  Pixel fill;
};

struct Erasure {
  int top, left, height, width;  // within the frame
  float values[3];
  uint32_t seed;
};

struct Step {
  Operation operation;
  union {
    Blending blending;
    int hue_shift;  // sixths of a turn, with kHueBits of fraction
    int mask;       // the bits that posterizing keeps
    struct {
      int threshold, amount;
    } solarizing;
    Blur blur;
    Warp warp;
    Erasure erasure;
  };
};

inline constexpr int kHueBits = 16;

struct Strides {
  int64_t channel, row, column;
};

// All that a program needs to know of the frames that it works on.
struct FrameFormat {
  int height, width;
  Output output;
  Strides strides;          // of the output values, in elements
  Strides level_strides;    // of the levels that the conversion has left, in bytes
  float scale[3], bias[3];  // from levels to output values
};

struct Program {
  // Erasing alone needs no levels, so the conversion then writes output values as usual.
  bool works_on_levels() const { return steps[0].operation < Operation::kErase; }
  // The working memory that one frame needs.
  int64_t scratch_pixels() const { return works_on_levels() ? int64_t{2} * format.height * format.width : 0; }

  FrameFormat format;
  std::vector<Step> steps;  // at least one; erasures come last
};

// A frame that has been converted, and waits for its program.
struct PendingFrame {
  const Program* program;
  void* address;
};

}  // namespace torchvid
