// What the kernel reads and writes. Views are built in plan/views.h.
#pragma once

#include <cstdint>

namespace torchvid {

// A decoded picture: planar, semi-planar or grey; 8 bits in a byte, or up to 16 in two.
struct Picture {
  const uint8_t* planes[3];  // Y, U, V; the last two are null for grey
  int64_t pitches[3];        // bytes from row to row
  int64_t width, height;
  int64_t chroma_shift_x, chroma_shift_y;
  int64_t chroma_step;  // samples from pixel to pixel: 2 where U and V are interleaved
  int64_t depth;
  int64_t padding_bits;  // below each sample's own
};

enum class Output : int64_t { kUint8, kFloat32, kFloat16, kBfloat16, kHistograms, kLookup };
enum class Transfer : int64_t { kAsStored, kPq, kHlg };

// One direction of a view, as fractions of the stored picture, whose size may change in mid-stream.
struct Extent {
  double start, end;      // the box
  double low, high;       // what the filter may read
  double chroma_site;     // where a chroma sample lies among the pixels that share it: 0 on the first, 1 on the last
  int64_t size;           // output pixels
  int64_t stride;         // elements between them; rotation and flips are only a choice of strides
  int64_t before, after;  // output pixels of border on either side of those `size`

  int64_t whole() const { return before + size + after; }
};

struct Program;

// A value for each luma code, in the memory of the batch's device. Mirrored by torchvid.transforms.Framing.
struct Lookup {
  uintptr_t address;
  int64_t length, element_size;
};

// How a picture becomes a frame of a batch.
struct View {
  Extent x, y;
  int64_t channel_stride;
  int64_t origin;  // elements from the frame's address to the pixel of the box's stored top left corner
  Output output;
  Transfer transfer;
  int64_t is_bicubic;
  float to_rgb[3][4];                // from 8-bit sample values and a constant 1 to RGB in 0..1
  float to_display_primaries[3][3];  // in linear light; only for tone mapping
  float scale[3], bias[3];           // from RGB in 0..1 to output values
  float fill[3];                     // the border's output values
  const Program* program;            // that must follow the conversion, if any; the job owns it
  Lookup lookup;                     // for Output::kLookup, which has one channel

  bool has_border() const { return x.whole() > x.size || y.whole() > y.size; }
};

// One frame of a batch, and the packet whose picture fills it.
struct Write {
  int64_t packet;  // its number in the stream
  int64_t view;
  void* address;
};

// A write whose view has been looked up.
struct Target {
  const View* view;
  void* address;
};

inline constexpr int kHistogramBins = 256;

}  // namespace torchvid
