#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace torchvid {

// While this lasts, a thread that wakes up on the calling thread's core runs at once. Otherwise it would wait for the
// rest of a time slice, a few milliseconds, and if the GIL has just been passed to it, so would every Python thread.
//
// Since Linux 6.12, the thread with the shorter slice goes first, and no thread's share of the time changes. Older
// kernels ignore the request.
class GivingWay {
 public:
  GivingWay() { ask_for_slice(kLongSliceNanoseconds); }
  GivingWay(const GivingWay&) = delete;
  ~GivingWay() { ask_for_slice(kUsualSlice); }

 private:
  static constexpr uint64_t kLongSliceNanoseconds = 20'000'000, kUsualSlice = 0;

  static void ask_for_slice(uint64_t nanoseconds) {
    struct {  // sched_attr, which glibc declares only from 2.41
      uint32_t size, policy;
      uint64_t flags;
      int32_t nice;
      uint32_t priority;
      uint64_t runtime, deadline, period;
    } settings{};
    if (syscall(SYS_sched_getattr, 0, &settings, sizeof(settings), 0) != 0 || settings.policy != SCHED_OTHER) return;
    settings.runtime = nanoseconds;
    syscall(SYS_sched_setattr, 0, &settings, 0);
  }
};

}  // namespace torchvid
