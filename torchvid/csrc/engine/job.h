#pragma once

#include <functional>

#include "counters.h"
#include "engine/bell.h"
#include "plan/planner.h"
#include "process.h"

namespace torchvid {

struct Route;

// What one call has asked for: videos to open, or frames of some. It is under the scheduler's lock until it is done.
struct Job : std::enable_shared_from_this<Job> {
  // One video's share, which fails alone.
  struct Part {
    Abandoned is_abandoned = false;
    std::optional<Failure> failure;
    // Of several damaged places, the first in the stream is reported, whichever is found first.
    std::atomic<int64_t> damaged_at = INT64_MAX;
    Video opened;
    // A decoder that carries on looks beyond the frames asked for, so its failure may not be theirs. This asks afresh.
    std::function<std::vector<Run>()> second_try;
    std::vector<std::shared_ptr<const Program>> programs;  // that its views point to
    std::vector<PendingFrame> pending;                     // on a GPU, where the programs run once all is decoded
  };

  Job(size_t size, std::shared_ptr<Counters> counters) : parts(size), counters(std::move(counters)) {}

  bool is_done() const { return tasks == 0; }

  std::vector<Part> parts;
  const std::shared_ptr<Counters> counters;
  Route* route = nullptr;        // none for opening
  bool is_hurried = false;       // a consumer is being kept waiting, so idle cores may help NVDEC
  bool spreads = false;          // it has the engines to itself, and trades throughput for latency
  bool awaits_programs = false;  // a part has pending frames, and no task for them is queued yet
  int max_vector_bits = 512;     // for the CPU's kernel

  std::atomic<int64_t> tasks = 0;  // queued or running
  int writers = 0;                 // running tasks that may write frames
  Bell done;
  std::shared_ptr<Bell> watcher;  // rung too, if there is one
  const Birth birth;
};

// Whose a task is.
struct Owner {
  bool follows_damage() const { return position > part->damaged_at; }

  std::shared_ptr<Job> job;
  Job::Part* part;
  int64_t position = 0;  // the packet at which the task starts
};

}  // namespace torchvid
