#pragma once

#include <map>

#include "cuda/finisher.h"
#include "cuda/shelf.h"
#include "cuda/uploader.h"
#include "engine/gpu.h"

namespace torchvid {

// One CUDA device. It is never destroyed: at exit, and in a forked child, CUDA may already be gone.
class CudaGpu : public Gpu {
 public:
  explicit CudaGpu(int device);

  // Finds out what NVDEC decodes, unless that is known. Returns why NVDEC cannot be used, or "" if it can, and whether
  // the cause is a lack of GPU memory. In that case later visits (see engine/gpu.h) try again.
  std::pair<std::string, bool> start_nvdec();

  // Marks the calling Python thread as torchvid's own. Its CUDA calls then cannot break the capture of a graph. Its
  // waits do not count as visits, since the trainer's thread may be capturing meanwhile.
  void adopt_thread();

  // A stream that nobody else has, unlike those of torch's pool. It is never destroyed.
  cudaStream_t make_stream();

  // Frees the idle decoders and all idle working memory.
  void empty_cache();

  std::unique_ptr<Converter> make_converter() override;
  void run_programs(std::span<const PendingFrame> frames) override { finisher_.run(frames); }
  int engines() const override { return engines_; }
  int capacity() const override;
  std::string refusal(const Table& table, const PictureFormat& picture) const override;
  int64_t decode(const Run& run, const std::atomic<bool>& can_dawdle, const Abandoned& abandoned) override;
  void wake() override { shelf_.wake(); }
  void begin_visit() override;
  void end_visit() override;
  bool needs_visit() const override;

 private:
  template <typename Work>
  void on_own_thread(Work work) const;
  void ask_capabilities();
  bool should_retry() const { return lacked_memory_ && !backoff_.is_holding(); }

  const int device_;
  Uploader uploader_;
  Finisher finisher_;
  DecoderShelf shelf_;

  std::mutex starting_;
  Backoff backoff_;
  std::atomic<bool> lacked_memory_ = false;
  std::atomic<const std::string*> obstacle_ = nullptr;  // why NVDEC did not start; never freed
  std::atomic<int> engines_ = 0;                        // set once `capabilities_` is final
  std::map<DecoderKind, nvcuvid::Capabilities> capabilities_;
};

}  // namespace torchvid
