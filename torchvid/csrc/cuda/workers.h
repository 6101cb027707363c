// The native threads that keep one device's NVDEC engines busy. They never take Python's lock.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <string>
#include <thread>

#include "cuda/session.h"

namespace torchvid {

struct Job {
  int64_t id;
  Run run;
  int64_t cursor;  // if not 0, the session outlives the run, for the next job with this number
  bool continues;  // the run starts where that session stopped
};

struct Outcome {
  int64_t id;
  std::string failure;  // empty if every write was made, or the job was cancelled
};

class Workers {
 public:
  Workers(int device, int engines, int threads);

  void submit(const Job& job);

  // Removes a job that has not started, which then has no outcome.
  bool withdraw(int64_t id);

  // Ends a job early.
  void cancel(int64_t id);

  // Sleeps until a job has ended, and returns all that have. Returns none once stopped.
  std::vector<Outcome> collect();

  void close_cursor(int64_t cursor);

  // Ends the threads, which leave queued jobs undone.
  void stop();

 private:
  struct Entry {
    explicit Entry(const Job& job) : job(job) {}
    const Job job;
    std::atomic<bool> cancelled = false;
  };

  void work();
  bool may_start_a_job() const;
  std::string execute(Entry& entry);
  std::unique_ptr<Session> take_session(int64_t cursor);

  const int device_;
  const size_t engines_;
  int64_t jobs_ended_ = 0;
  DecoderShelf shelf_;
  std::mutex mutex_;
  std::condition_variable has_work_, has_outcome_;
  std::list<Entry> queued_, running_;
  std::vector<Outcome> outcomes_;
  std::map<int64_t, std::unique_ptr<Session>> cursors_;
  std::vector<std::unique_ptr<Session>> closed_;  // for a worker to destroy, since that needs the device's context
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace torchvid
