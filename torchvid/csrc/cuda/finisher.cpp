#include "cuda/finisher.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "cuda/interpreter.h"

namespace torchvid {
namespace {

// Large frames are worked on fewer at a time, so that the blocks' working memory stays below this.
constexpr int64_t kMaxScratchBytes = 255 << 20;
constexpr size_t kAlignment = 256;

size_t aligned(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

// The frames, and then each of their programs once, as they will lie in device memory.
class Listing {
 public:
  explicit Listing(std::span<const PendingFrame> frames) : frames_(frames), size_(frames.size() * sizeof(DeviceFrame)) {
    for (const auto& [program, address] : frames) {
      if (!offsets_.try_emplace(program, size_).second) continue;
      size_ += sizeof(FrameFormat) + program->steps.size() * sizeof(Step);
    }
  }

  size_t size() const { return aligned(size_); }

  std::vector<uint8_t> bytes_at(const uint8_t* base) const {
    std::vector<uint8_t> bytes(size_);
    for (const auto& [program, offset] : offsets_) {
      std::memcpy(&bytes[offset], &program->format, sizeof(FrameFormat));
      std::memcpy(&bytes[offset + sizeof(FrameFormat)], program->steps.data(), program->steps.size() * sizeof(Step));
    }
    for (size_t i = 0; const auto& [program, address] : frames_) {
      const auto* format = reinterpret_cast<const FrameFormat*>(base + offsets_.at(program));
      const auto* steps = reinterpret_cast<const Step*>(format + 1);
      const DeviceFrame frame{address, format, steps, steps + program->steps.size()};
      std::memcpy(&bytes[i++ * sizeof(frame)], &frame, sizeof(frame));
    }
    return bytes;
  }

 private:
  std::span<const PendingFrame> frames_;
  size_t size_;
  std::map<const Program*, size_t> offsets_;
};

}  // namespace

void Finisher::run(std::span<const PendingFrame> frames) {
  enter_device(device_);
  const TraceRange range("torchvid: run programs");
  const Listing listing(frames);
  size_t scratch_bytes = kAlignment;
  for (const PendingFrame& frame : frames) {
    scratch_bytes = std::max(scratch_bytes, aligned(frame.program->scratch_pixels() * sizeof(Pixel)));
  }
  const std::lock_guard lock(mutex_);
  if (!stream_) {
    check(cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, device_), "count its processors");
    stream_.emplace();
  }
  int blocks = std::clamp<int64_t>(kMaxScratchBytes / scratch_bytes, 1, std::min<int64_t>(frames.size(), processors_));
  while (!reserve(listing.size() + blocks * scratch_bytes)) {
    if ((blocks /= 2) == 0) check(cudaErrorMemoryAllocation, "find working memory for the pixel transforms");
  }
  uint8_t* const memory = memories_.back().get();
  const std::vector<uint8_t> bytes = listing.bytes_at(memory);
  check(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream_->get()), "upload programs");
  const cudaError_t launched = launch_programs(reinterpret_cast<const DeviceFrame*>(memory), frames.size(),
                                               reinterpret_cast<Pixel*>(memory + listing.size()),
                                               scratch_bytes / sizeof(Pixel), blocks, stream_->get());
  stream_->wait();
  check(launched, "launch the pixel transforms");
}

// Outgrown blocks are kept, not freed. Sizes are powers of two, so together they are smaller than the newest block.
bool Finisher::reserve(size_t size) {
  if (size <= capacity_) return true;
  void* memory;
  if (cudaMalloc(&memory, std::bit_ceil(size)) != cudaSuccess) return cudaGetLastError(), false;
  memories_.emplace_back(static_cast<uint8_t*>(memory)), capacity_ = std::bit_ceil(size);
  return true;
}

void Finisher::free_idle_memory() {
  const std::lock_guard lock(mutex_);
  memories_.clear(), capacity_ = 0;
}

}  // namespace torchvid
