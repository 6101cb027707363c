#include "cuda/uploader.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <utility>

#include "cuda/kernel.h"
#include "cuda/runtime.h"
#include "kernel/arithmetic.h"

namespace torchvid {
namespace {

struct Interval {
  int64_t first = INT_MAX, last = 0;

  // Adds one more sample on either side, since the GPU may round the edge of a filter differently from the host.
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

}  // namespace

// Pinned memory in which a run's pictures are collected and then uploaded together, to save calls to the driver.
class Stage {
 public:
  explicit Stage(size_t size) : capacity(std::bit_ceil(std::max<size_t>(size, 4 << 20))) {
    void *pinned, *on_device;
    check(cudaMallocHost(&pinned, capacity), "pin memory for pictures");
    pinned_.reset(static_cast<uint8_t*>(pinned));
    // On a GPU with no memory left, the kernel reads the pinned memory itself.
    cudaMalloc(&on_device, capacity) == cudaSuccess ? on_device_.reset(static_cast<uint8_t*>(on_device))
                                                    : void(cudaGetLastError());
  }

  // Copies the regions, which hold `size` bytes, of the luma and the chroma planes.
  void add(const Picture& picture, const Region (&regions)[2], size_t size, std::span<const Target> targets) {
    if (used_ + size > capacity) send(), read_.wait();
    const int64_t sample_size = picture.depth > 8 ? 2 : 1;
    const uint8_t* const base = on_device_ ? on_device_.get() : pinned_.get();
    Picture staged = picture;
    size_t at = used_;
    for (int plane = 0; plane < 3 && picture.planes[plane]; ++plane) {
      const auto& [x, y] = regions[plane > 0];
      const int64_t pixel_size = sample_size * (plane ? picture.chroma_step : 1), pitch = x.size() * pixel_size;
      // This is where the plane would start if all of it had been copied. The kernel can then use the coordinates of
      // the whole picture, and reads only within the region.
      staged.planes[plane] = base + at - y.first * pitch - x.first * pixel_size;
      staged.pitches[plane] = pitch;
      for (int64_t row = y.first; row < y.last; ++row, at += pitch) {
        const uint8_t* from = picture.planes[plane] + row * picture.pitches[plane] + x.first * pixel_size;
        std::copy_n(from, pitch - pixel_size + sample_size, pinned_.get() + at);
      }
    }
    used_ += size;
    for (const Target& target : targets) launches_.add(staged, *target.view, target.address);
  }

  void finish() { send(), stream_.wait(); }

  const size_t capacity;

 private:
  void send() {
    const TraceRange range("torchvid: upload");
    const cudaStream_t stream = stream_.get();
    const size_t size = std::exchange(used_, 0);
    Launches launches = std::exchange(launches_, {});
    if (on_device_) {
      check(cudaMemcpyAsync(on_device_.get(), pinned_.get(), size, cudaMemcpyHostToDevice, stream), "upload pictures");
      read_.record(stream);
    }
    check(launches.launch(stream), "launch the conversion");
    if (!on_device_) read_.record(stream);
  }

  UrgentStream stream_;
  Event read_;  // fires once the GPU has read the pinned memory, which may then be written again
  Owned<uint8_t*, cudaFreeHost> pinned_;
  Owned<uint8_t*, cudaFree> on_device_;
  size_t used_ = 0;
  Launches launches_;
};

class Uploader::RunConverter : public Converter {
 public:
  explicit RunConverter(Uploader& uploader) : uploader_(uploader) {}
  ~RunConverter() override { put_back(); }

  void convert(const Picture& picture, std::span<const Target> targets) override {
    const Region regions[] = {region_read(picture, 0, targets), region_read(picture, 1, targets)};
    const auto& [luma, chroma] = regions;
    const int64_t samples = luma.x.size() * luma.y.size() + 2 * chroma.x.size() * chroma.y.size() * picture.chroma_step;
    const size_t size = (samples * (picture.depth > 8 ? 2 : 1) + 15) / 16 * 16;
    if (stage_ && stage_->capacity < size) finish(), put_back();
    if (!stage_) stage_ = uploader_.take(size);
    stage_->add(picture, regions, size, targets);
  }

  void finish() override {
    if (stage_) enter_device(uploader_.device_), stage_->finish();
  }

 private:
  void put_back() {
    const std::lock_guard lock(uploader_.mutex_);
    if (stage_) uploader_.idle_.push_back(std::move(stage_));
  }

  Uploader& uploader_;
  std::shared_ptr<Stage> stage_;
};

std::unique_ptr<Converter> Uploader::make_converter() {
  enter_device(device_);
  return std::make_unique<RunConverter>(*this);
}

std::shared_ptr<Stage> Uploader::take(size_t size) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](auto& stage) { return stage->capacity >= size; });
    if (found != idle_.rend()) {
      auto stage = std::move(*found);
      idle_.erase(std::prev(found.base()));
      return stage;
    }
  }
  return std::make_shared<Stage>(size);
}

void Uploader::free_idle_memory() {
  std::vector<std::shared_ptr<Stage>> all;  // freed after the lock is released
  const std::lock_guard lock(mutex_);
  all.swap(idle_);
}

}  // namespace torchvid
