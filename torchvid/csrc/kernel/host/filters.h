// The weights of kernel/arithmetic.h's filters, tabulated for the CPU's vectors.
#pragma once

#include <vector>

#include "kernel/arithmetic.h"
#include "kernel/host/aligned.h"

namespace torchvid::host {

// The normalised weights of an axis, times `gain`. Every pixel has the same number of taps, padded with zeros.
struct Filter {
  Filter(const Axis& axis, int size, float gain);

  // Whether pixel i is just sample `begin + i`.
  bool is_copy() const;

  int begin, end;  // the samples that any pixel reads
  int taps = 1;
  std::vector<int> firsts;     // each pixel's first sample, counted from `begin`
  std::vector<float> weights;  // `taps` for each pixel
};

// What an instruction set's vectors can do.
struct VectorShape {
  int lanes;   // floats in a vector
  int window;  // from how many neighbouring floats one shuffle can fill a vector; 0 if there is no such shuffle

  bool operator==(const VectorShape&) const = default;
};

// A filter along a row, where each lane of a vector needs other samples and other weights.
//
// A vector loads a window of neighbouring samples once. Then, in each round, it shuffles a sample into each lane and
// adds its product with that lane's weight. The more a row shrinks, the fewer pixels have all their samples within one
// window. So each pixel gets `group` lanes, which take its taps in turn and are added up at the end. A pixel that has
// the whole vector to itself needs no shuffle, and may have any number of taps.
struct RowFilter {
  RowFilter(const Filter& filter, bool is_mirrored, VectorShape shape);

  int begin, end;   // the samples that any pixel reads
  int size;         // pixels
  bool keeps_size;  // whether each pixel is just one of those samples
  bool is_copy;     // and in the same order; if so, the rest is unset
  int group = 1, rounds = 0;
  std::vector<int> starts;  // for each vector, its window's first sample, counted from `begin`
  Aligned<int> offsets;     // for each vector and lane, the first round's sample in the window; each round adds `group`
  Aligned<float> weights;   // for each vector, round and lane
};

struct PlaneFilters {
  RowFilter across;
  Filter down;  // it also scales samples to 8 bits
};

struct PictureFilters {
  PlaneFilters luma, chroma;
};

// The filters give pixels from right to left if the view's stride across is negative. Making them costs about as much
// as converting a small frame, so each thread keeps its latest. The result is valid until this thread's next call.
const PictureFilters& filters_for(const Conversion& conversion, VectorShape shape);

}  // namespace torchvid::host
