// The kernel on CUDA: one thread for each output pixel. Neighbours share their taps through the L1 cache.
#include "cuda/kernel.h"
#include "kernel/lookup.h"

namespace torchvid {
namespace {

// Resamples planes of one size together, so that they share the weights.
template <int kPlanes, typename Sample>
__device__ void resample(const Plane<Sample> (&planes)[kPlanes], const Resampling& resampling, int x, int y, float gain,
                         float* results) {
  const Taps columns = resampling.x.taps(x), rows = resampling.y.taps(y);
  float sums[kPlanes] = {}, column_weights = 0, row_weights = 0;
  for (int row = rows.first; row < rows.last; ++row) {
    float row_sums[kPlanes] = {};
    column_weights = 0;
    for (int column = columns.first; column < columns.last; ++column) {
      const float weight = resampling.x.weight(columns, column);
      column_weights += weight;
      for (int i = 0; i < kPlanes; ++i) row_sums[i] += weight * __ldg(planes[i].row(row) + column * planes[i].step);
    }
    const float weight = resampling.y.weight(rows, row);
    row_weights += weight;
    for (int i = 0; i < kPlanes; ++i) sums[i] += weight * row_sums[i];
  }
  for (int i = 0; i < kPlanes; ++i) results[i] = sums[i] * (gain / (column_weights * row_weights));
}

template <typename Element>
__device__ void store(const View& view, void* frame, int x, int y, Element r, Element g, Element b) {
  Element* pixel = static_cast<Element*>(frame) + (view.origin + y * view.y.stride + x * view.x.stride);
  pixel[0] = r, pixel[view.channel_stride] = g, pixel[2 * view.channel_stride] = b;
}

// Frames without a border have a kernel of their own, which needs fewer registers.
template <typename Sample, typename As, bool kHasBorder>
__global__ void convert(const __grid_constant__ Conversion conversion, const __grid_constant__ Frames frames) {
  const Picture& picture = conversion.picture;
  const View& view = conversion.view;
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  const auto& [shift, address] = frames.each[blockIdx.z];
  if constexpr (kHasBorder) {
    x -= view.x.before, y -= view.y.before;
    if (x >= view.x.size + view.x.after || y >= view.y.size + view.y.after) return;
    if (x < 0 || x >= view.x.size || y < 0 || y >= view.y.size) {
      return store(view, address, x, y, As::round(view.fill[0]), As::round(view.fill[1]), As::round(view.fill[2]));
    }
  }
  if (x >= view.x.size || y >= view.y.size) return;
  float yuv[] = {0, kNeutralChroma, kNeutralChroma};
  Plane<Sample> luma[] = {{picture, 0}}, chroma[] = {{picture, 1}, {picture, 2}};
  luma[0].data += shift, chroma[0].data += shift, chroma[1].data += shift;
  resample(luma, conversion.luma, x, y, conversion.to_8_bits, yuv);
  if (picture.planes[1]) resample(chroma, conversion.chroma, x, y, conversion.to_8_bits, yuv + 1);
  Rgb rgb = to_rgb(view, yuv[0], yuv[1], yuv[2]);
  if (view.transfer != Transfer::kAsStored) rgb = tone_map(view, rgb, ExactCurves());
  store(view, address, x, y, to_element<As>(view, 0, rgb.r), to_element<As>(view, 1, rgb.g),
        to_element<As>(view, 2, rgb.b));
}

template <typename Sample, typename Element>
__global__ void look_up_pixels(const __grid_constant__ Picture picture, const __grid_constant__ View view,
                               const __grid_constant__ Frames frames) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x - view.x.before,
            y = blockIdx.y * blockDim.y + threadIdx.y - view.y.before;
  if (x >= view.x.size + view.x.after || y >= view.y.size + view.y.after) return;
  const auto& [shift, address] = frames.each[blockIdx.z];
  Plane<Sample> luma(picture, 0);
  luma.data += shift;
  const bool is_inside = x >= 0 && x < view.x.size && y >= 0 && y < view.y.size;
  const Sample* row = is_inside ? luma.row(nearest_sample(view.y, picture.height, y)) : nullptr;
  look_up<Sample, Element>(picture, view, row, nearest_sample(view.x, picture.width, x), address, x, y);
}

// A block has one thread for each bin, and takes every gridDim.x-th row of plane blockIdx.y.
template <typename Sample>
__global__ void count_samples(const __grid_constant__ Picture picture, int* histograms) {
  __shared__ int tally[kHistogramBins];
  const Plane<Sample> plane(picture, blockIdx.y);
  tally[threadIdx.x] = 0;
  __syncthreads();
  for (int y = blockIdx.x; y < plane.height; y += gridDim.x) {
    for (int x = threadIdx.x; x < plane.width; x += kHistogramBins) {
      atomicAdd(&tally[histogram_bin(picture, __ldg(plane.row(y) + x * plane.step))], 1);
    }
  }
  __syncthreads();
  const int count = tally[threadIdx.x] * plane.pixels_per_sample;
  if (count > 0) atomicAdd(&histograms[blockIdx.y * kHistogramBins + threadIdx.x], count);
}

unsigned blocks_for(int64_t size, unsigned block_size) { return (size + block_size - 1) / block_size; }

template <typename Sample>
void launch_kernel(const Picture& picture, const View& view, const Frames& frames, cudaStream_t stream) {
  if (view.output == Output::kHistograms) {
    constexpr unsigned kRowsPerBlock = 8;
    const dim3 grid(blocks_for(picture.height, kRowsPerBlock), picture.planes[1] ? 3 : 1);
    int* histograms = static_cast<int*>(frames.each[0].address);
    cudaMemsetAsync(histograms, 0, 3 * kHistogramBins * sizeof(int), stream);
    count_samples<Sample><<<grid, kHistogramBins, 0, stream>>>(picture, histograms);
    return;
  }
  const dim3 block(32, 8), grid(blocks_for(view.x.whole(), block.x), blocks_for(view.y.whole(), block.y), frames.count);
  with_element_type(view.lookup, [&](auto element) {
    look_up_pixels<Sample, decltype(element)><<<grid, block, 0, stream>>>(picture, view, frames);
  });
  with_output_type(view.output, [&](auto as) {
    const auto kernel = view.has_border() ? convert<Sample, decltype(as), true> : convert<Sample, decltype(as), false>;
    kernel<<<grid, block, 0, stream>>>(Conversion(picture, view), frames);
  });
}

// Whether the two pictures are laid out alike, with each plane of `later` lying `shift` bytes after that of `first`.
bool is_shifted(const Picture& first, Picture later, int64_t shift) {
  for (const uint8_t*& plane : later.planes) plane = plane ? plane - shift : nullptr;
  return memcmp(&first, &later, sizeof(Picture)) == 0;
}

template <typename Sample>
void load_kernels_for() {
  cudaFuncAttributes unused;
  cudaFuncGetAttributes(&unused, count_samples<Sample>);
  for (const int64_t size : {1, 2, 4, 8}) {
    with_element_type({0, 0, size},
                      [&](auto element) { cudaFuncGetAttributes(&unused, look_up_pixels<Sample, decltype(element)>); });
  }
  for (const Output output : {Output::kUint8, Output::kFloat32, Output::kFloat16, Output::kBfloat16}) {
    with_output_type(output, [&](auto as) {
      cudaFuncGetAttributes(&unused, convert<Sample, decltype(as), false>);
      cudaFuncGetAttributes(&unused, convert<Sample, decltype(as), true>);
    });
  }
}

}  // namespace

void Launches::add(const Picture& picture, const View& view, void* address) {
  for (Launch& launch : launches_) {
    const int64_t shift = picture.planes[0] - launch.picture.planes[0];
    const int room = view.output == Output::kHistograms ? 1 : Frames::kCapacity;
    if (launch.view == &view && launch.frames.count < room && is_shifted(launch.picture, picture, shift)) {
      launch.frames.each[launch.frames.count++] = {shift, address};
      return;
    }
  }
  launches_.push_back({picture, &view, {1, {{0, address}}}});
}

cudaError_t Launches::launch(cudaStream_t stream) {
  for (const Launch& each : launches_) {
    with_sample_type(each.picture, [&](auto sample) {
      launch_kernel<decltype(sample)>(each.picture, *each.view, each.frames, stream);
    });
  }
  launches_.clear();
  return cudaGetLastError();
}

cudaError_t load_kernels() {
  load_kernels_for<uint8_t>(), load_kernels_for<uint16_t>();
  return cudaGetLastError();
}

}  // namespace torchvid
