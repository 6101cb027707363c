#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/cpu_runs.h"
#include "engine/giving_way.h"
#include "kernel/host_programs.h"
#include "storage/errands.h"

namespace torchvid {
namespace {

constexpr int64_t kMaxStorageTasks = 32;
constexpr int64_t kMaxHeldBytes = 512 << 20;
// Far longer than a thread takes to come back with its next request, and too short for a person to notice.
constexpr double kCrowdMemorySeconds = 0.1;

template <typename Work>
std::optional<Failure> attempt(Work work) {
  try {
    return work(), std::nullopt;
  } catch (...) {
    return current_failure();
  }
}

void count_fallback(Counters& counters, const std::string& reason) {
  const BriefLock lock;
  ++counters.fallbacks[reason];
}

void fail_pending_parts(Job& job, const Failure& failure) {
  for (Job::Part& part : job.parts) {
    if (!part.failure && !part.pending.empty()) part.failure = failure;
  }
}

template <typename Task>
void move_tasks_of(const Job& job, std::list<Task>& from, std::list<Task>& to) {
  for (auto task = from.begin(); task != from.end();) {
    if (const auto each = task++; each->owner.job.get() == &job) to.splice(to.end(), from, each);
  }
}

template <typename Task>
Task take(std::list<Task>& queue, typename std::list<Task>::iterator position) {
  Task task = std::move(*position);
  queue.erase(position);
  return task;
}

// Adds the tasks that read one request's packets, or that recall pictures that were kept. It may spread over `cores`.
void plan_request(const Request& request, const Look& look, int64_t cores, PictureCache* cache, const Owner& owner,
                  StorageQueue& tasks) {
  Job& job = *owner.job;
  Job::Part* const part = owner.part;
  const Video& video = *request.video;
  Wanted wanted(*video.table, request.slots, look, request.only);
  if (wanted.writes.empty()) return;
  part->programs = wanted.programs;
  if (job.route->settings.gpu && !wanted.programs.empty()) {
    part->pending = wanted.pending_frames(), job.awaits_programs = true;
  }
  const auto read = [video, part, counters = job.counters.get()](const Reading& reading) {
    // What follows damage is not worth reading, unless the table is only the container's claim. Later packets may
    // then prove the table wrong, and the damage with it.
    if (reading.groups[0].entry > part->damaged_at && !video.table->is_claimed) return std::vector<Run>();
    return read_runs(video, reading, *counters, part->is_abandoned);
  };
  const auto queue = [&](Reading& reading) {
    reading.album = request.album;
    const int64_t bytes = reading.likely_bytes, position = reading.groups[0].entry;
    tasks.push_back({{owner.job, part, position}, bytes, std::bind_front(read, std::move(reading))});
  };
  if (cache || request.album) {
    const auto find = [&](int64_t entry) {
      return cache ? cache->find(video, entry) : PictureCache::Found{request.album};
    };
    auto [recalls, fillings] = consult(find, video, wanted);
    std::ranges::for_each(fillings, queue);
    if (!recalls.empty()) {
      tasks.push_back({owner, 0, [runs = std::move(recalls)]() mutable { return std::move(runs); }});
    }
    if (wanted.writes.empty()) return;
  }
  std::shared_ptr<Continuation> onward;
  if (request.bookmark) {
    // The bookmark declines to carry on over many frames. A request with `only` has decided that already.
    const int64_t count = request.only ? 0 : wanted.writes.size();
    onward = request.bookmark->follow(video.table, wanted.frames, count, request.reads_on);
  }
  // A decoder that is kept will outlast the work that has the cores now, so it gets threads for all of them.
  int64_t usable_cores = onward ? job.route->settings.cores : cores;
  // With an album, the thread that feeds the decoder stops to copy each picture. Two more keep the cores busy.
  if (onward && request.album && usable_cores > 1) usable_cores += 2;
  std::ranges::for_each(lay_out(video, wanted, usable_cores, request.min_runs, onward), queue);
  if (onward) part->second_try = [=] { return read(lay_out(video, wanted, cores, 1).at(0)); };
}

// The run that a core should take from NVDEC, or the end of the backlog's queue.
RunQueue::iterator choose_help(Route& route) {
  return route.nvdec->choose_for_cpu(&route, route.settings.helpers - route.decoding);
}

bool has_work_for_a_core(Route& route) {
  if (route.decoding == route.settings.cores || route.unfinished_uploads >= route.settings.cores) return false;
  return !route.queue.empty() || (route.nvdec && choose_help(route) != route.nvdec->queue.end());
}

}  // namespace

Route* Scheduler::add_route(const RouteSettings& settings) {
  const Pool::Lock lock(mutex_);
  Backlog* nvdec = settings.uses_nvdec ? &nvdecs_.try_emplace(settings.gpu.get(), settings.gpu).first->second : nullptr;
  return routes_.emplace_back(new Route(settings, nvdec));
}

void Scheduler::open(const std::shared_ptr<Job>& job, std::vector<Opener> openers) {
  StorageQueue tasks;
  for (Job::Part* part = job->parts.data(); Opener& opener : openers) {
    auto work = [counters = job->counters.get(), part, opener = std::move(opener)] {
      const Stopwatch stopwatch(counters->index_seconds);
      part->opened = opener(part->is_abandoned);
      return std::vector<Run>();
    };
    tasks.push_back({{job, part++}, 0, std::move(work)});
  }
  const Pool::Lock lock(mutex_);
  admit(job, tasks, openings_);
}

void Scheduler::submit(const std::shared_ptr<Job>& job, std::span<const Request> requests, const Look& look,
                       int64_t sharers, PictureCache* cache) {
  const int64_t spare = sharers > 0 ? count_spare_cores(*job->route) : 0;
  const int64_t cores = spare > 0 ? std::max<int64_t>(spare / sharers, 1) : 1;
  job->spreads = sharers == 1, job->has_all_cores = spare == job->route->settings.cores;
  StorageQueue tasks;
  for (Job::Part* part = job->parts.data(); const Request& request : requests) {
    part->failure = attempt([&] { plan_request(request, look, cores, cache, {job, part}, tasks); });
    ++part;
  }
  const Pool::Lock lock(mutex_);
  admit(job, tasks, job->route->readings);
}

// A decoder with threads costs more in all than one without, and cannot be used again, so it pays only on cores that
// would otherwise stay idle. When several of the program's threads make requests, each needs a core even if it happens
// to be between two requests just now. So the most jobs that were seen lately count as well.
int64_t Scheduler::count_spare_cores(Route& route) {
  const double now = now_in_seconds();
  const Pool::Lock lock(mutex_);
  const int64_t jobs = std::ranges::count(jobs_, &route, &Job::route);
  if (jobs >= route.crowd || now > route.crowd_seen_at + kCrowdMemorySeconds) {
    route.crowd = jobs, route.crowd_seen_at = now;
  }
  return route.settings.cores - std::max<int64_t>(route.crowd, route.decoding + std::ssize(route.queue));
}

void Scheduler::submit_chores(const std::shared_ptr<Job>& job, std::vector<ChoreReader> readers) {
  StorageQueue tasks;
  for (Job::Part* part = job->parts.data(); ChoreReader& reader : readers) {
    auto work = [part, reader = std::move(reader)] {
      std::vector<Run> runs;
      for (Chore& chore : reader(part->is_abandoned)) runs.emplace_back().chore = std::move(chore);
      return runs;
    };
    tasks.push_back({{job, part++}, 0, std::move(work)});
  }
  const Pool::Lock lock(mutex_);
  admit(job, tasks, job->route->readings);
}

void Scheduler::admit(const std::shared_ptr<Job>& job, StorageQueue& tasks, StorageQueue& queue) {
  if (is_stopped_) {
    for (Job::Part& part : job->parts) part.failure = Failure{Failure::kCancelled};
    return;
  }
  if (!pool_) pool_.emplace(mutex_, [this] { return next_duty(); });
  if (!tasks.empty()) jobs_.insert(job.get());
  job->tasks = tasks.size();
  queue.splice(queue.end(), tasks);
  if (!job->starts_when_awaited) pool_->wake();
}

void Scheduler::start_queued() {
  const Pool::Lock lock(mutex_);
  if (pool_) pool_->wake();
}

template <auto kServe>
Pool::Duty Scheduler::duty(auto& subject) {
  return [this, &subject](Pool::Lock& lock) { (this->*kServe)(subject, lock); };  // small enough not to allocate
}

// Decoding comes first, so that a thread that has read a run goes straight on to decode it. Opening comes last, because
// the videos that are being opened are for later batches.
Pool::Duty Scheduler::next_duty() {
  for (auto& [gpu, backlog] : nvdecs_) {
    if (backlog.may_start()) return duty<&Scheduler::serve_nvdec>(backlog);
  }
  for (Route* route : routes_) {
    if (has_work_for_a_core(*route)) return duty<&Scheduler::serve_cpu>(*route);
    if (!route->uploads.empty()) return duty<&Scheduler::serve_upload>(*route);
    if (!route->decoded_jobs.empty() && !route->is_running_programs) return duty<&Scheduler::serve_programs>(*route);
  }
  if (storage_tasks_ == kMaxStorageTasks) return nullptr;
  for (Route* route : routes_) {
    if (route->readings.empty() || route->held_bytes >= kMaxHeldBytes) continue;
    return duty<&Scheduler::serve_storage>(route->readings);
  }
  return openings_.empty() ? nullptr : duty<&Scheduler::serve_storage>(openings_);
}

void Scheduler::serve_storage(StorageQueue& queue, Pool::Lock& lock) {
  StorageTask task = take(queue, queue.begin());
  ++storage_tasks_;
  if (Route* route = task.owner.job->route) route->held_bytes += task.bytes;
  pool_->wake();
  lock.unlock();
  std::vector<Run> runs;
  auto failure = attempt([&] { throw_if(task.owner.part->is_abandoned), runs = task.work(); });
  task.work = nullptr;  // This may close a file, so it is done without the lock.
  lock.lock();
  --storage_tasks_;
  if (!failure && !task.owner.part->is_abandoned && !task.owner.follows_damage()) {
    failure = attempt([&] {
      for (Run& run : runs) enqueue(task.owner, std::move(run));
    });
  }
  end_task(std::move(task.owner), task.bytes, std::move(failure), false, lock);
}

void Scheduler::enqueue(const Owner& owner, Run run) {
  Job& job = *owner.job;
  if (run.chore) {
    // A chore has no packet number, so the count of tasks stands in for its position. If several are damaged, the
    // first is then reported whichever is found first.
    job.route->queue.push_back({{owner.job, owner.part, job.tasks}, std::move(run)}), ++job.tasks;
    return;
  }
  const bool stays_on_cpu =
      !job.route->nvdec || run.filling || !run.recalled.empty() || (run.continuation && run.continuation->on_cpu);
  Backlog* backlog = stays_on_cpu ? nullptr : job.route->nvdec;
  std::string refusal = backlog ? backlog->gpu->refusal(*run.table, run.setup->format) : "";
  if (backlog && refusal.empty() && run.is_suspect)
    refusal = "its packets may be damaged, which only the CPU can judge";
  if (!refusal.empty()) count_fallback(*job.counters, refusal), backlog = nullptr;
  for (Run& part : split(std::move(run), backlog && job.spreads ? backlog->idle_engines() : 1)) {
    const int64_t bytes = part.size();
    const Owner own{owner.job, owner.part, part.packets.empty() ? owner.position : part.packets[0].number};
    backlog ? backlog->add({own, std::move(part)}) : job.route->queue.push_back({own, std::move(part)});
    ++job.tasks, job.route->held_bytes += bytes;
  }
}

void Scheduler::serve_cpu(Route& route, Pool::Lock& lock) {
  const bool helps = route.queue.empty();
  RunQueue& queue = helps ? route.nvdec->queue : route.queue;
  const auto position = helps ? choose_help(route) : queue.begin();
  if (position == queue.end()) return;  // the GPU's capacity has just changed
  std::list<DecodedRun> decoded(1);
  auto& [task, converter, failure] = decoded.front();
  task = take(queue, position);
  Job& job = *task.owner.job;
  const Abandoned& abandoned = task.owner.part->is_abandoned;
  Gpu* const gpu = route.settings.gpu.get();
  if (helps) task.run.threads = task.cpu_threads;
  const int64_t cores = helps ? task.cpu_cores() : 1;
  route.decoding += cores, ++job.writers;
  pool_->wake();
  lock.unlock();
  const double began = now_in_seconds();
  failure = attempt([&, &task = task, &converter = converter] {
    throw_if(abandoned);
    if (task.owner.follows_damage()) return;
    const GivingWay giving_way;
    if (task.run.chore) return task.run.chore(abandoned);
    converter = gpu ? gpu->make_converter() : std::make_unique<FinishingConverter>(job.max_vector_bits);
    work_on_cpu(task.run, *converter, *job.counters, abandoned);
  });
  lock.lock();
  route.decoding -= cores, ++route.unfinished_uploads;
  if (helps && !failure) route.nvdec->cpu_pace.observe(task.cpu_seconds, now_in_seconds() - began);
  if (!gpu) return finish_on_cpu(std::move(decoded.front()), lock);
  route.uploads.splice(route.uploads.end(), decoded);
}

void Scheduler::serve_upload(Route& route, Pool::Lock& lock) {
  DecodedRun decoded = take(route.uploads, route.uploads.begin());
  pool_->wake();
  finish_on_cpu(std::move(decoded), lock);
}

void Scheduler::finish_on_cpu(DecodedRun decoded, Pool::Lock& lock) {
  const int64_t bytes = decoded.task.run.size();
  lock.unlock();
  // Also after a failure, since the batch may be freed as soon as this task has ended.
  auto failure = attempt([&] { decoded.converter ? decoded.converter->finish() : void(); });
  decoded.converter = nullptr, decoded.task.run = {};
  lock.lock();
  --decoded.task.owner.job->route->unfinished_uploads;
  end_task(std::move(decoded.task.owner), bytes, std::move(failure ? failure : decoded.failure), true, lock);
}

void Scheduler::serve_nvdec(Backlog& backlog, Pool::Lock& lock) {
  QueuedRun task = backlog.start();
  Job& job = *task.owner.job;
  const Abandoned& abandoned = task.owner.part->is_abandoned;
  int64_t bytes = task.run.size();
  ++job.writers;
  pool_->wake();
  lock.unlock();
  auto failure = attempt([&] {
    throw_if(abandoned);
    if (task.owner.follows_damage()) return;
    const int64_t fed = backlog.gpu->decode(task.run, backlog.can_dawdle, abandoned);
    job.counters->nvdec_pictures += task.run.pictures_in(std::span(task.run.packets).first(fed));
  });
  const bool falls_back = failure && !task.run.continuation;  // Only FFmpeg may declare a video damaged.
  if (!falls_back) task.run = {};
  lock.lock();
  backlog.end(task);
  if (falls_back && !abandoned) {
    failure = attempt([&] {
      count_fallback(*job.counters, failure->cause);
      job.route->queue.push_back({task.owner, std::move(task.run)});
      ++job.tasks, bytes = 0;
    });
  }
  end_task(std::move(task.owner), bytes, std::move(failure), true, lock);
}

void Scheduler::serve_programs(Route& route, Pool::Lock& lock) {
  Owner owner = take(route.decoded_jobs, route.decoded_jobs.begin());
  Job& job = *owner.job;
  route.is_running_programs = true, ++job.writers;
  std::vector<PendingFrame> frames;
  auto failure = attempt([&] {
    for (const Job::Part& part : job.parts) {
      if (!part.failure) frames.insert(frames.end(), part.pending.begin(), part.pending.end());
    }
  });
  pool_->wake();
  lock.unlock();
  if (!failure && !frames.empty()) failure = attempt([&] { route.settings.gpu->run_programs(frames); });
  lock.lock();
  route.is_running_programs = false;
  if (failure) fail_pending_parts(job, *failure);
  end_task(std::move(owner), 0, std::nullopt, true, lock);
}

void Scheduler::end_task(Owner owner, int64_t bytes, std::optional<Failure> failure, bool was_writer,
                         Pool::Lock& lock) {
  Job& job = *owner.job;
  Job::Part& part = *owner.part;
  job.writers -= was_writer;
  if (job.route) job.route->held_bytes -= bytes;
  if (failure && !part.is_abandoned) {
    // A wrong table or a failed read would only happen again in a new decoder.
    if (part.second_try && failure->kind != Failure::kWrongTable && failure->kind != Failure::kRaised) {
      job.route->readings.push_front({owner, 0, std::exchange(part.second_try, nullptr)}), ++job.tasks;
    } else if (failure->is_damage()) {
      // The part goes on, since one of its earlier runs may find earlier damage.
      if (owner.position < part.damaged_at) part.failure = std::move(failure), part.damaged_at = owner.position;
    } else {
      part.failure = std::move(failure), part.is_abandoned = true;
      of_this_process<Errands>().wake();
    }
  }
  // After the job's last run, its programs become one more task.
  if (job.tasks == 1 && std::exchange(job.awaits_programs, false)) {
    const auto refused = attempt([&] { job.route->decoded_jobs.push_back(owner), ++job.tasks; });
    if (refused) fail_pending_parts(job, *refused);
  }
  if (part.is_abandoned) quiet_.notify_all();
  count_down(job);
  if (!job.is_done()) return;
  pool_->wake();
  lock.unlock(), owner.job = nullptr, lock.lock();  // This may close its files.
}

void Scheduler::count_down(Job& job) {
  if (--job.tasks > 0) return;
  jobs_.erase(&job);
  job.done.ring();
  if (job.watcher) job.watcher->ring();
}

bool Scheduler::cancel(Job& job) {
  // These are freed after the lock is released.
  StorageQueue tasks;
  RunQueue runs;
  const Pool::Lock lock(mutex_);
  if (job.is_done()) return false;
  for (Job::Part& part : job.parts) {
    if (!part.is_abandoned.exchange(true)) part.failure = Failure{Failure::kCancelled};
  }
  move_tasks_of(job, job.route ? job.route->readings : openings_, tasks);
  if (job.route) move_tasks_of(job, job.route->queue, runs);
  if (Backlog* nvdec = job.route ? job.route->nvdec : nullptr) {
    move_tasks_of(job, nvdec->queue, runs);
    nvdec->gpu->wake();
  }
  for (const QueuedRun& queued : runs) job.route->held_bytes -= queued.run.size();
  for (size_t count = tasks.size() + runs.size(); count > 0; --count) count_down(job);
  of_this_process<Errands>().wake();
  pool_->wake();
  return job.writers > 0;
}

void Scheduler::await_writers(const Job& job) {
  Pool::Lock lock(mutex_);
  quiet_.wait(lock, [&] { return job.writers == 0; });
}

void Scheduler::stop(double seconds) {
  std::vector<std::shared_ptr<Job>> jobs;
  Pool::Lock lock(mutex_);
  is_stopped_ = true;
  for (Job* job : jobs_) jobs.push_back(job->shared_from_this());
  lock.unlock();
  for (const auto& job : jobs) cancel(*job);
  of_this_process<Errands>().stop();
  lock.lock();
  quiet_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return jobs_.empty(); });
}

}  // namespace torchvid
