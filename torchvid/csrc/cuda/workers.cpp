#include "cuda/workers.h"

#include <pthread.h>

#include <utility>

namespace torchvid {
namespace {

constexpr int64_t kWarmUpJobs = 56;

}  // namespace

Workers::Workers(int device, int engines, int threads) : device_(device), engines_(engines), shelf_(3 * threads) {
  while (threads-- > 0) threads_.emplace_back(&Workers::work, this);
}

void Workers::submit(const Job& job) {
  const std::lock_guard lock(mutex_);
  queued_.emplace_back(job);
  has_work_.notify_one();
}

bool Workers::withdraw(int64_t id) {
  const std::lock_guard lock(mutex_);
  return queued_.remove_if([&](const Entry& entry) { return entry.job.id == id; }) > 0;
}

void Workers::cancel(int64_t id) {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : running_) {
    if (entry.job.id == id) entry.cancelled = true;
  }
}

std::vector<Outcome> Workers::collect() {
  std::unique_lock lock(mutex_);
  has_outcome_.wait(lock, [&] { return !outcomes_.empty() || (stopped_ && running_.empty()); });
  return std::exchange(outcomes_, {});
}

void Workers::close_cursor(int64_t cursor) {
  std::unique_ptr<Session> session = take_session(cursor);
  const std::lock_guard lock(mutex_);
  closed_.push_back(std::move(session));
  has_work_.notify_one();
}

void Workers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    for (Entry& entry : running_) entry.cancelled = true;
    has_work_.notify_all();
    has_outcome_.notify_all();
  }
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

std::unique_ptr<Session> Workers::take_session(int64_t cursor) {
  const std::lock_guard lock(mutex_);
  auto node = cursors_.extract(cursor);
  return node ? std::move(node.mapped()) : nullptr;
}

// Creating a decoder stalls all the others, so the first batch gets by with one for each engine.
bool Workers::may_start_a_job() const {
  return !queued_.empty() && (running_.size() < engines_ || jobs_ended_ >= kWarmUpJobs);
}

void Workers::work() {
  pthread_setname_np(pthread_self(), "torchvid-nvdec");
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return stopped_ || may_start_a_job() || !closed_.empty(); });
    if (stopped_) return;
    if (!closed_.empty()) {
      auto closed = std::exchange(closed_, {});
      lock.unlock();
      cudaSetDevice(device_);
      closed.clear();
      lock.lock();
      continue;
    }
    const auto entry = queued_.begin();
    running_.splice(running_.end(), queued_, entry);
    shelf_.is_crowded = running_.size() > engines_;
    lock.unlock();
    Outcome outcome{entry->job.id, execute(*entry)};
    lock.lock();
    running_.erase(entry);
    shelf_.is_crowded = running_.size() > engines_;
    if (++jobs_ended_ == kWarmUpJobs) has_work_.notify_all();
    outcomes_.push_back(std::move(outcome));
    has_outcome_.notify_one();
  }
}

std::string Workers::execute(Entry& entry) try {
  const Job& job = entry.job;
  enter_device(device_);
  std::unique_ptr<Session> session = take_session(job.cursor);
  if (!job.continues) session.reset(), session = std::make_unique<Session>(shelf_, job.run.kind);
  if (!session) throw std::logic_error("the run continues a session that has ended");
  session->decode(job.run, entry.cancelled);
  const std::lock_guard lock(mutex_);
  if (job.cursor && !entry.cancelled) cursors_[job.cursor] = std::move(session);
  return {};
} catch (const std::exception& failure) {
  return failure.what();
}

}  // namespace torchvid
