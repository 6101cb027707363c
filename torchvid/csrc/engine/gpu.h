#pragma once

#include "kernel/converter.h"
#include "kernel/program.h"
#include "plan/run.h"

namespace torchvid {

// What the scheduler asks of a GPU. The CUDA library provides it, so that all else works without that library.
class Gpu {
 public:
  virtual ~Gpu() = default;

  // For one run that the CPU decodes.
  virtual std::unique_ptr<Converter> make_converter() = 0;

  // Runs the programs of frames that have been converted, and returns once the results have reached memory.
  virtual void run_programs(std::span<const PendingFrame> frames) = 0;

  // How many decoding engines it has, and how many runs they should be given at once. Neither call waits.
  virtual int engines() const = 0;
  virtual int capacity() const = 0;

  // Why NVDEC cannot take such pictures, or nothing if it can.
  virtual std::string refusal(const Table& table, const PictureFormat& picture) const = 0;

  // Returns how many of the run's first packets it fed, once every write has reached memory. It throws at anything
  // unexpected.
  // `can_dawdle` says that looking at the engine less often would cost no time that matters.
  virtual int64_t decode(const Run& run, const std::atomic<bool>& can_dawdle, const Abandoned& abandoned) = 0;

  // Makes the calls of decode() that are waiting look at their flags again.
  virtual void wake() = 0;

  // Creating or destroying a decoder breaks any CUDA graph that the process is capturing. A thread of the program's
  // that waits in torchvid is not capturing, so these things happen only between its begin_visit() and end_visit().
  virtual void begin_visit() = 0;
  virtual void end_visit() = 0;
  virtual bool needs_visit() const = 0;
};

class Visit {
 public:
  explicit Visit(Gpu* gpu) : gpu_(gpu) {
    if (gpu_) gpu_->begin_visit();
  }
  Visit(const Visit&) = delete;
  ~Visit() {
    if (gpu_) gpu_->end_visit();
  }

 private:
  Gpu* gpu_;
};

}  // namespace torchvid
