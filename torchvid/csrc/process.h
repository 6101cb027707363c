// State that lasts as long as the process, and what becomes of it in a forked child.
//
// None of it is ever destroyed, since a thread that waits for storage may outlast the static destructors.
#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace torchvid {

namespace forks {

inline std::mutex brief_mutex;
inline std::atomic<int> generation = 0;
inline const int registered = pthread_atfork([] { brief_mutex.lock(); }, [] { brief_mutex.unlock(); },
                                             [] { ++generation, brief_mutex.unlock(); });

}  // namespace forks

// Guards the small things that a child inherits whole, such as caches. No other lock may be taken while it is held.
struct BriefLock : std::lock_guard<std::mutex> {
  BriefLock() : lock_guard(forks::brief_mutex) {}
};

// Remembers which process made an object. A child has none of its parent's threads, and must not wait for them.
class Birth {
 public:
  bool is_inherited() const { return generation_ != forks::generation; }

 private:
  int generation_ = forks::generation;
};

// The one T that parent and child each have a copy of. It is made when the library loads, so no fork can interrupt
// that.
template <typename T>
inline T& lasting = *new T;

// This process's T. A child makes its own, and leaves the inherited one untouched.
template <typename T>
T& of_this_process() {
  struct Slot {
    Birth birth;
    T* instance = nullptr;
  };
  static constinit Slot* slot = nullptr;
  const BriefLock lock;
  if (!slot || slot->birth.is_inherited()) slot = new Slot{.instance = new T};
  return *slot->instance;
}

}  // namespace torchvid
