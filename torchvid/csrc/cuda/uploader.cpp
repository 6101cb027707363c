#include "cuda/uploader.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <map>

#include "cuda/kernel.h"
#include "cuda/runtime.h"
#include "kernel/arithmetic.h"

namespace torchvid {
namespace {

struct Interval {
  int64_t first = INT_MAX, last = 0;

  // A sample to spare on either side, as the device may round a filter's edge the other way.
  void include(const Axis& axis, int size) {
    first = std::min<int64_t>(first, std::max(axis.taps(0).first - 1, axis.low));
    last = std::max<int64_t>(last, std::min(axis.taps(size - 1).last + 1, axis.high));
  }
  int64_t size() const { return last - first; }
};

struct Region {
  Interval x, y;
};

// The samples of a plane that any target reads.
Region region_read(const Picture& picture, int plane, std::span<const Target> targets) {
  Region region;
  for (const Target& target : targets) {
    if (target.view->output == Output::kHistograms) {
      const Plane<uint8_t> whole(picture, plane);
      return {{0, whole.width}, {0, whole.height}};
    }
    const Conversion conversion(picture, *target.view);
    const Resampling& resampling = plane ? conversion.chroma : conversion.luma;
    region.x.include(resampling.x, target.view->x.size);
    region.y.include(resampling.y, target.view->y.size);
  }
  return region;
}

// One thread's way to the device.
class Uploader {
 public:
  // Returns once the picture's own memory may be reused.
  void convert(const Picture& picture, std::span<const Target> targets);

  // Returns once every target is written.
  void wait() { stream_.wait(); }

 private:
  void reserve(size_t size);

  UrgentStream stream_;
  Event copied_;
  size_t capacity_ = 0;
  Owned<uint8_t*, cudaFreeHost> pinned_;
  Owned<uint8_t*, cudaFree> on_device_;
};

void Uploader::reserve(size_t size) {
  if (size <= capacity_) return;
  stream_.wait();
  capacity_ = 0;
  size = std::bit_ceil(std::max<size_t>(size, 2 << 20));  // freeing stalls the whole device, so grow seldom
  void *pinned, *on_device;
  check(cudaMallocHost(&pinned, size), "pin memory for a picture");
  pinned_.reset(static_cast<uint8_t*>(pinned));
  check(cudaMalloc(&on_device, size), "allocate memory for a picture");
  on_device_.reset(static_cast<uint8_t*>(on_device));
  capacity_ = size;
}

void Uploader::convert(const Picture& picture, std::span<const Target> targets) {
  const TraceRange range("torchvid: upload");
  const int planes = picture.planes[1] ? 3 : 1;
  const int64_t sample_size = picture.depth > 8 ? 2 : 1;
  const Region luma = region_read(picture, 0, targets), chroma = region_read(picture, 1, targets);
  const int64_t chroma_size = sample_size * picture.chroma_step;
  reserve(luma.x.size() * luma.y.size() * sample_size + 2 * chroma.x.size() * chroma.y.size() * chroma_size);
  copied_.wait();
  Picture uploaded = picture;
  int64_t used = 0;
  for (int plane = 0; plane < planes; ++plane) {
    const auto& [x, y] = plane ? chroma : luma;
    const int64_t pixel_size = plane ? chroma_size : sample_size, pitch = x.size() * pixel_size;
    // The plane's origin lies outside the copy, so the kernel's arithmetic is that of the whole picture.
    uploaded.planes[plane] = on_device_.get() + used - y.first * pitch - x.first * pixel_size;
    uploaded.pitches[plane] = pitch;
    for (int64_t row = y.first; row < y.last; ++row, used += pitch) {
      const uint8_t* from = picture.planes[plane] + row * picture.pitches[plane] + x.first * pixel_size;
      std::copy_n(from, pitch - pixel_size + sample_size, pinned_.get() + used);
    }
  }
  const cudaStream_t stream = stream_.get();
  check(cudaMemcpyAsync(on_device_.get(), pinned_.get(), used, cudaMemcpyHostToDevice, stream), "upload a picture");
  copied_.record(stream);
  for (const Target& target : targets) {
    check(convert_on_device(uploaded, *target.view, target.address, stream), "launch the conversion");
  }
}

class UploadingConverter : public Converter {
 public:
  explicit UploadingConverter(int device) : device_(device) {}

  void convert(const Picture& picture, std::span<const Target> targets) override {
    uploader().convert(picture, targets);
  }
  void finish() override { uploader().wait(); }

 private:
  // Never destroyed: only torchvid's own threads upload, and they live as long as the process.
  Uploader& uploader() const {
    thread_local std::map<int, Uploader*> uploaders;
    Uploader*& uploader = uploaders[device_];
    if (!uploader) enter_device(device_), uploader = new Uploader;
    return *uploader;
  }

  int device_;
};

}  // namespace

std::shared_ptr<Converter> make_uploading_converter(int device) { return std::make_shared<UploadingConverter>(device); }

}  // namespace torchvid
