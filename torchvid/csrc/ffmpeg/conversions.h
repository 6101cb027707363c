#pragma once

#include <algorithm>
#include <deque>
#include <future>
#include <vector>

#include "kernel/converter.h"
#include "libav/libav.h"

namespace torchvid {

// Converts one run's pictures. A decoder with several threads can give pictures faster than the thread that feeds it
// could convert them, so this starts up to as many threads again for that. None outlives this object.
class Conversions {
 public:
  Conversions(Converter& converter, size_t decoder_threads)
      : converter_(converter), decoder_threads_(decoder_threads) {}

  void start(libav::Owned<libav::Frame> frame, const Picture& picture, std::vector<Target> targets) {
    const bool is_in_frame = picture.planes[0] == frame->planes[0];  // and not in memory that the next picture reuses
    if (!is_in_frame || !converter_.is_stateless() || !is_worth_a_thread(picture, targets)) {
      return converter_.convert(picture, targets);
    }
    await_all_but(decoder_threads_ - 1);
    running_.push_back(std::async([this, frame = std::move(frame), picture, targets = std::move(targets)] {
      converter_.convert(picture, targets);
    }));
  }

  void finish() { await_all_but(0); }

 private:
  // A plain conversion takes far less time than decoding, so the feeding thread keeps up with two decoding ones.
  bool is_worth_a_thread(const Picture& picture, const std::vector<Target>& targets) const {
    constexpr int64_t kMinPixels = 100'000;
    const bool is_plain = std::ranges::all_of(targets, [](const Target& target) {
      return target.view->transfer == Transfer::kAsStored && !target.view->program;
    });
    return picture.width * picture.height >= kMinPixels && decoder_threads_ > (is_plain ? 2 : 1);
  }

  void await_all_but(size_t count) {
    while (running_.size() > count) {
      std::future<void> oldest = std::move(running_.front());
      running_.pop_front();
      oldest.get();
    }
  }

  Converter& converter_;
  const size_t decoder_threads_;
  std::deque<std::future<void>> running_;
};

}  // namespace torchvid
