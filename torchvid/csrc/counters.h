#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <string>

namespace torchvid {

// The engine's part of torchvid.engine.stats.Stats.
struct Counters {
  std::atomic<int64_t> nvdec_pictures = 0, cpu_pictures = 0, bytes_read = 0, cached_frames = 0;
  std::atomic<double> index_seconds = 0, read_seconds = 0, cpu_seconds = 0;
  std::map<std::string, int64_t> fallbacks;  // under BriefLock
};

inline double now_in_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Adds its lifetime to a total.
class Stopwatch {
 public:
  explicit Stopwatch(std::atomic<double>& total) : total_(total) {}
  ~Stopwatch() { total_ += now_in_seconds() - began_; }

 private:
  std::atomic<double>& total_;
  const double began_ = now_in_seconds();
};

}  // namespace torchvid
