#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "counters.h"
#include "cuda/decoder.h"
#include "failure.h"

namespace torchvid {

// After a failure, holds off the next attempt for a time that doubles.
class Backoff {
 public:
  bool is_holding() const { return now_in_seconds() < until_; }
  void fail() { until_ = now_in_seconds() + pause_, pause_ = std::min(2 * pause_, kLongestPause); }
  void reset() { until_ = 0, pause_ = kFirstPause; }

 private:
  static constexpr double kFirstPause = 1, kLongestPause = 64;

  std::atomic<double> until_ = 0;
  double pause_ = kFirstPause;
};

// Keeps decoders between runs, since creating one takes a hundred times as long as resizing it. It creates and
// destroys them only during a visit, as engine/gpu.h explains.
class DecoderShelf {
 public:
  // Lends an idle decoder that is large enough. If there is none, it waits for a visit and creates one.
  std::unique_ptr<Decoder> take(const DecoderKind& kind, const Dimensions& needed, const Abandoned& abandoned);
  // A decoder that has met an error is not trusted, and is never lent again.
  void put_back(std::unique_ptr<Decoder> decoder, bool is_trusted);

  void begin_visit();
  void end_visit();
  bool needs_visit() const { return waiting_ > 0; }
  void wake();

  // How many runs NVDEC should be given at once. While creating decoders fails, that is one for each that exists.
  int most_at_once(int wanted) const { return backoff_.is_holding() ? std::clamp<int>(trusted_, 1, wanted) : wanted; }

  // Destroys decoders outside a visit, so it is only for the user's own request to free memory.
  void free_idle();

  std::atomic<size_t> max_idle = 0;

 private:
  using Decoders = std::vector<std::unique_ptr<Decoder>>;

  std::unique_ptr<Decoder> create(const DecoderKind& kind, Dimensions needed, std::unique_lock<std::mutex>& lock);
  void retire(Decoders::iterator idle);

  std::mutex mutex_;
  std::condition_variable changed_;
  Decoders idle_;                 // the longest idle first
  Decoders retired_;              // to be destroyed before the next is created
  std::atomic<int> trusted_ = 0;  // idle or lent
  std::atomic<int> waiting_ = 0;
  int visitors_ = 0, creating_ = 0;
  Backoff backoff_;
  std::string failure_;  // why the last creation failed
};

}  // namespace torchvid
