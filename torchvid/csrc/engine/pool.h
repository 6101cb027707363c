#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace torchvid {

// Threads that sleep until their owner has work for them. They last as long as the process, and so must the pool.
// One is woken at a time, and it wakes the next only if work is left, so there are never more threads than have been
// needed at once. The constructor, wake(), `has_work` and `serve` are all called with the owner's mutex held.
class Pool {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // `serve` takes one task, calls wake(), and lets go of the lock while it works.
  // Throws if no thread can be started.
  Pool(std::mutex& mutex, const char* name, std::function<bool()> has_work, std::function<void(Lock&)> serve)
      : mutex_(mutex), name_(name), has_work_(std::move(has_work)), serve_(std::move(serve)) {
    start_thread();
  }

  void wake() try {
    if (is_waking_ || !has_work_()) return;
    if (sleepers_ == 0) return start_thread();
    is_waking_ = true, alarm_.notify_one();
  } catch (const std::system_error&) {  // the threads that there are will do the work
  }

 private:
  void start_thread() {
    std::thread(&Pool::work, this).detach();
    is_waking_ = true;
  }

  void work() {
    pthread_setname_np(pthread_self(), name_);
    Lock lock(mutex_);
    for (is_waking_ = false;; serve_(lock)) {
      while (!has_work_()) ++sleepers_, alarm_.wait(lock), --sleepers_, is_waking_ = false;
    }
  }

  std::mutex& mutex_;
  const char* const name_;
  const std::function<bool()> has_work_;
  const std::function<void(Lock&)> serve_;
  std::condition_variable alarm_;
  int sleepers_ = 0;
  bool is_waking_ = false;  // a thread has been started or notified, and has not yet looked for work
};

}  // namespace torchvid
