#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace torchvid {

// Threads that sleep until their owner has work for them. They last as long as the process, and so must the pool.
//
// Waking a thread can take longer than a small task does. So a thread that ends one task takes the next itself, of
// whatever kind, and wakes another only if work is left after that. There are never more threads than have been needed
// at once. Everything here is called with the owner's mutex held.
class Pool {
 public:
  using Lock = std::unique_lock<std::mutex>;
  // Takes one task, calls wake(), and lets go of the lock while it works.
  using Duty = std::function<void(Lock&)>;

  // `next_duty` changes nothing, and returns null if no task can start. Throws if no thread can be started.
  Pool(std::mutex& mutex, std::function<Duty()> next_duty) : mutex_(mutex), next_duty_(std::move(next_duty)) {
    start_thread();
  }

  void wake() try {
    if (is_waking_ || !next_duty_()) return;
    if (!latest_sleeper_) return start_thread();
    Sleeper& sleeper = *std::exchange(latest_sleeper_, latest_sleeper_->earlier);
    is_waking_ = sleeper.is_called = true, sleeper.alarm.notify_one();
  } catch (const std::system_error&) {  // the task waits for one of the threads that there are
  }

 private:
  // The thread that fell asleep last is woken first, since its memory is the likeliest to be in a cache.
  struct Sleeper {
    Sleeper* earlier;
    std::condition_variable alarm = {};
    bool is_called = false;
  };

  void start_thread() {
    std::thread(&Pool::work, this).detach();
    is_waking_ = true;
  }

  void work() {
    pthread_setname_np(pthread_self(), "torchvid");
    Lock lock(mutex_);
    while (true) {
      is_waking_ = false;
      while (const Duty duty = next_duty_()) duty(lock);
      Sleeper self{latest_sleeper_};
      latest_sleeper_ = &self;
      self.alarm.wait(lock, [&] { return self.is_called; });
    }
  }

  std::mutex& mutex_;
  const std::function<Duty()> next_duty_;
  Sleeper* latest_sleeper_ = nullptr;
  bool is_waking_ = false;  // a thread has been started or called, and has not yet looked for work
};

}  // namespace torchvid
