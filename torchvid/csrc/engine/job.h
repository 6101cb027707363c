#pragma once

#include <functional>

#include "counters.h"
#include "engine/bell.h"
#include "plan/planner.h"
#include "process.h"

namespace torchvid {

struct Route;

// What one call has asked for: videos to open, or frames of some. The scheduler's lock guards it until it is done.
struct Job : std::enable_shared_from_this<Job> {
  // The work on one video. Its failure does not affect the other parts.
  struct Part {
    Abandoned is_abandoned = false;  // cancelled, or failed for a reason other than damage
    std::optional<Failure> failure;
    // The position of the earliest damage found so far. That is what is reported, so the order of threads cannot
    // matter.
    std::atomic<int64_t> damaged_at = INT64_MAX;
    Video opened;
    // A decoder that carries on is given packets beyond the wanted frames, and may fail on those. This reads the same
    // frames for a new decoder.
    std::function<std::vector<Run>()> second_try;
    std::vector<std::shared_ptr<const Program>> programs;  // kept alive for the views that point to them
    std::vector<PendingFrame> pending;                     // frames on a GPU whose programs have yet to run
  };

  Job(size_t size, std::shared_ptr<Counters> counters) : parts(size), counters(std::move(counters)) {}

  bool is_done() const { return tasks == 0; }

  std::vector<Part> parts;
  const std::shared_ptr<Counters> counters;
  Route* route = nullptr;      // null for a job that opens videos
  bool is_hurried = false;     // a consumer is being kept waiting, so idle cores may help NVDEC
  bool spreads = false;        // it is a lone request, so its runs are split among idle engines
  bool has_all_cores = false;  // no other job is in progress or expected
  // Its caller is about to wait for it, and wakes a thread for it only then, once it has let go of the GIL. The thread
  // may take the caller's core, and the caller would otherwise keep the GIL from all others meanwhile.
  bool starts_when_awaited = false;
  bool awaits_programs = false;  // a part has pending frames, and no task for them is queued yet
  int max_vector_bits = 512;     // for the CPU's kernel

  std::atomic<int64_t> tasks = 0;  // queued or running
  int writers = 0;                 // running tasks that may write frames
  Bell done;
  std::shared_ptr<Bell> watcher;  // rung too, if there is one
  const Birth birth;
};

// The job and the part that a task belongs to.
struct Owner {
  bool follows_damage() const { return position > part->damaged_at; }

  std::shared_ptr<Job> job;
  Job::Part* part;
  int64_t position = 0;  // the packet at which the task starts
};

}  // namespace torchvid
