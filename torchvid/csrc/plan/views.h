// Builds the views of kernel/records.h, which tell the kernel how a picture becomes a frame of a batch.
#pragma once

#include <array>
#include <optional>

#include "index/table.h"
#include "kernel/program.h"

namespace torchvid {

// torchvid.transforms.framing.Border.
struct Border {
  std::array<int64_t, 4> margins{};  // output pixels at the top, the left, the bottom and the right, before the flip
  std::array<int64_t, 3> fill{};     // red, green and blue, up to 255
};

// torchvid.transforms.Framing. Its box and its size include the border.
struct Framing {
  std::array<double, 4> box{0, 0, 1, 1}, bounds{0, 0, 1, 1};  // top, left, height and width
  std::array<int64_t, 2> size{1, 1};
  bool flip = false, bicubic = false;
  std::optional<Border> border;
  std::vector<std::vector<double>> program;  // each step's code and parameters
  std::optional<Lookup> lookup = {};
};

// A framing, and how its frames lie in memory.
struct Placement {
  Framing framing;
  std::array<int64_t, 3> strides{};  // of the channels, the rows and the columns, in elements
  std::shared_ptr<const Program> program = {};
};

// How samples become output values. Mirrored by torchvid.engine.requests.
struct Look {
  Output output = Output::kUint8;
  std::array<double, 3> mean{0, 0, 0}, deviation{1, 1, 1};
  bool tone_maps = true;
  bool keeps_yuv = false;  // the channels are Y, U and V, as fractions of 256 levels
};

int64_t element_size(Output output);

// The same view of a picture with other colour tags.
View recoloured(View view, const PictureFormat& picture, const Look& look);

// One view for each placement. The runs of a request share them.
using SharedViews = std::shared_ptr<const std::vector<View>>;
SharedViews make_views(const Table& table, const PictureFormat& picture, std::span<const Placement> placements,
                       const Look& look);

}  // namespace torchvid
