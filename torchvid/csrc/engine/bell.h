#pragma once

#include <semaphore.h>

#include <atomic>
#include <cmath>
#include <ctime>

namespace torchvid {

// Wakes one sleeper, or else the next to come. Unlike a condition variable, it may be destroyed in a forked child,
// and a signal ends the sleep.
class Bell {
 public:
  Bell() { sem_init(&semaphore_, 0, 0); }
  Bell(const Bell&) = delete;
  ~Bell() { sem_destroy(&semaphore_); }

  void ring() {
    if (!is_ringing_.exchange(true)) sem_post(&semaphore_);
  }

  void wait(double seconds) {
    timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    const int64_t nanoseconds = deadline.tv_nsec + std::llround(seconds * 1e9);
    deadline.tv_sec += nanoseconds / 1'000'000'000, deadline.tv_nsec = nanoseconds % 1'000'000'000;
    if (sem_timedwait(&semaphore_, &deadline) == 0) is_ringing_.exchange(false);
  }

 private:
  sem_t semaphore_;
  std::atomic<bool> is_ringing_ = false;
};

}  // namespace torchvid
