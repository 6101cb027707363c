#pragma once

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace torchvid {

struct DriverError : std::runtime_error {
  DriverError(int code, const std::string& message) : runtime_error(message), code(code) {}

  // The runtime and the driver have the same code for it.
  bool is_out_of_memory() const { return code == cudaErrorMemoryAllocation; }

  int code;
};

inline void check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // or a recoverable failure would be reported again by the next launch
  throw DriverError(result, std::string("CUDA could not ") + action + ": " + cudaGetErrorString(result));
}

// Makes the device's primary context, which is torch's, current on one of torchvid's threads.
inline void enter_device(int device) {
  check(cudaSetDevice(device), "select the device");
  // Otherwise this thread's allocations and waits would abort a CUDA graph that the trainer is capturing.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "leave graph capture");
}

template <auto kRelease>
struct Release {
  void operator()(auto* handle) const { kRelease(handle); }
};

// Owns a CUDA object that `kRelease` frees.
template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

// An event whose waiters sleep.
class Event {
 public:
  Event() {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming), "create an event");
    event_.reset(event);
  }
  void record(cudaStream_t stream) { check(cudaEventRecord(event_.get(), stream), "record an event"); }
  void wait() { check(cudaEventSynchronize(event_.get()), "finish converting"); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

// A stream whose small kernels go ahead of the trainer's large ones.
class UrgentStream {
 public:
  UrgentStream() {
    int lowest, highest;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "read stream priorities");
    cudaStream_t stream;
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest), "create a stream");
    stream_.reset(stream);
  }
  cudaStream_t get() const { return stream_.get(); }
  void wait() { drained_.record(get()), drained_.wait(); }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event drained_;
};

class TraceRange {
 public:
  explicit TraceRange(const char* name) { nvtxRangePushA(name); }
  TraceRange(const TraceRange&) = delete;
  ~TraceRange() { nvtxRangePop(); }
};

}  // namespace torchvid
