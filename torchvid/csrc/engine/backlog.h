// The runs that one GPU's engines have yet to finish, and which of them a CPU core could finish sooner.
#pragma once

#include <list>

#include "engine/gpu.h"
#include "engine/job.h"

namespace torchvid {

// A job that is alone ends before one core could finish any but its shortest runs. So the CPU decodes a run that it
// takes from such a job with three threads. They wait for each other, and keep about two cores busy.
inline constexpr struct {
  int64_t min_packets = 15, threads = 3, cores = 2;
} kThreadedHelp;

struct QueuedRun {
  int64_t cpu_cores() const { return cpu_threads > 1 ? kThreadedHelp.cores : 1; }

  Owner owner;
  Run run;
  double nvdec_seconds = 0, cpu_seconds = 0;  // estimates, while it is in a backlog
  int64_t cpu_threads = 1;                    // that `cpu_seconds` assumes
  double due = 0;                             // once NVDEC has started it: the progress at which it should end
};

using RunQueue = std::list<QueuedRun>;

// The recent ratio of measured to estimated time.
class Pace {
 public:
  double ratio() const { return measured_ / estimated_; }
  void observe(double estimated, double measured);

 private:
  double estimated_ = 0.2, measured_ = 0.2;  // the first guess weighs as much as a few runs
};

// The scheduler's lock guards it.
class Backlog {
 public:
  explicit Backlog(std::shared_ptr<Gpu> gpu) : gpu(std::move(gpu)) {}

  // A job's longest runs go first, so that its engines end together.
  void add(QueuedRun queued);
  int64_t idle_engines() const { return gpu->engines() - running_ - std::ssize(queue); }

  bool may_start() const;
  QueuedRun start();
  void end(const QueuedRun& ended);

  // Of the runs that a core of this route would finish first, the one that spares NVDEC the most for its time.
  // The end of `queue` if there is none.
  RunQueue::iterator choose_for_cpu(const Route* route, int64_t free_cores);

  const std::shared_ptr<Gpu> gpu;
  RunQueue queue;
  Pace cpu_pace;
  // Whether NVDEC's threads may poll less often, because each engine has a second run to go on with or no consumer
  // is waiting.
  std::atomic<bool> can_dawdle = false;

 private:
  // A clock of the work that each running run gets done, in the unit of the estimates. It slows down when runs share
  // the engines.
  double progress(double now) const;
  void count_running(int64_t change, double now);

  Pace pace_;
  int64_t running_ = 0, ended_ = 0;
  double progress_ = 0, progress_at_ = 0;  // when `running_` last changed
  double total_due_ = 0;                   // of the running runs
  bool is_hurried_ = false;
  // When the last run ended, if others were queued. The time from then to the next end measures the engines' pace.
  std::optional<double> saturated_since_;
};

}  // namespace torchvid
