#pragma once
#include <time.h>
#include <atomic>
#include <cstdlib>
#include <string>
namespace torchvid {
inline long knob(const char* name, long fallback) {
  const char* v = getenv((std::string("TVK_") + name).c_str());
  return v ? atol(v) : fallback;
}
inline std::atomic<long> timers[10][3];
struct Timer {
  static long now(clockid_t c) {
    timespec t;
    clock_gettime(c, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
  }
  int i;
  long w, c;
  Timer(int i) : i(i), w(now(CLOCK_MONOTONIC)), c(now(CLOCK_THREAD_CPUTIME_ID)) {}
  ~Timer() {
    timers[i][0]++;
    timers[i][1] += now(CLOCK_MONOTONIC) - w;
    timers[i][2] += now(CLOCK_THREAD_CPUTIME_ID) - c;
  }
};
}  // namespace torchvid
