#pragma once

#include <deque>
#include <future>
#include <vector>

#include "ffmpeg/libav.h"
#include "kernel/converter.h"

namespace torchvid {

// One run's conversions. A decoder with several threads gives pictures faster than the thread that feeds it could
// convert them, so it starts up to as many more for that. None outlives this object.
class Conversions {
 public:
  Conversions(Converter& converter, size_t decoder_threads)
      : converter_(converter), max_threads_(decoder_threads > 1 && converter.is_stateless() ? decoder_threads : 0) {}

  void start(libav::Owned<libav::Frame> frame, const Picture& picture, std::vector<Target> targets) {
    const bool is_in_frame = picture.planes[0] == frame->planes[0];  // and not in memory that the next picture reuses
    if (!max_threads_ || !is_in_frame || picture.width * picture.height < kPixelsWorthAThread) {
      return converter_.convert(picture, targets);
    }
    await_all_but(max_threads_ - 1);
    running_.push_back(std::async([this, frame = std::move(frame), picture, targets = std::move(targets)] {
      converter_.convert(picture, targets);
    }));
  }

  void finish() { await_all_but(0); }

 private:
  static constexpr int64_t kPixelsWorthAThread = 100'000;

  void await_all_but(size_t count) {
    while (running_.size() > count) {
      std::future<void> oldest = std::move(running_.front());
      running_.pop_front();
      oldest.get();
    }
  }

  Converter& converter_;
  const size_t max_threads_;
  std::deque<std::future<void>> running_;
};

}  // namespace torchvid
