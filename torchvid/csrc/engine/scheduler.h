// Schedules all the engine's work on one pool of threads. It opens and reads videos, and gives each run to NVDEC or to
// a CPU core. Each kind of task has its own limit on how many run at once.
#pragma once

#include <map>
#include <set>

#include "engine/backlog.h"
#include "engine/pool.h"
#include "plan/bookmark.h"

namespace torchvid {

// Mirrored by torchvid.engine.routes.
struct RouteSettings {
  std::shared_ptr<Gpu> gpu;  // where the batches are; null if they are on the CPU
  bool uses_nvdec = false;
  int64_t cores = 1;    // the most that decode at once
  int64_t helpers = 0;  // how many of them may take runs from NVDEC
};

// Opens a video, or reads packets and returns the runs that they make.
struct StorageTask {
  Owner owner;
  int64_t bytes;  // an estimate of the packets that it reads
  std::function<std::vector<Run>()> work;
};

using StorageQueue = std::list<StorageTask>;

// A run whose pictures the CPU has given to the converter, unless it failed first.
struct DecodedRun {
  QueuedRun task;
  std::unique_ptr<Converter> converter;
  std::optional<Failure> failure;
};

// The engines that serve one device with one choice of engine and cores.
struct Route {
  Route(const RouteSettings& settings, Backlog* nvdec) : settings(settings), nvdec(nvdec) {}

  const RouteSettings settings;
  Backlog* const nvdec;  // shared by the device's routes
  StorageQueue readings;
  // The packets that are being read or wait to be decoded. Each route has its own bound, so that a route whose runs
  // cannot start, for want of a visit (see gpu.h), does not stop the others from reading.
  int64_t held_bytes = 0;
  RunQueue queue;        // runs that only the CPU may take
  int64_t decoding = 0;  // cores at work
  int64_t crowd = 0;     // the most jobs that a new one has lately found in progress
  double crowd_seen_at = 0;
  // A core that has decoded a run for a GPU goes on to the next if there is one, and leaves the upload to another
  // thread.
  std::list<DecodedRun> uploads;
  int64_t unfinished_uploads = 0;
  // Jobs for a GPU that lack only their programs, which one thread runs for a whole job at a time.
  std::list<Owner> decoded_jobs;
  bool is_running_programs = false;
};

// Frames wanted of one video. torchvid.engine.requests mirrors it, and explains the fields.
struct Request {
  std::shared_ptr<Video> video;
  std::vector<Slot> slots;
  int64_t min_runs = 1;
  std::shared_ptr<Bookmark> bookmark = {};
  bool reads_on = false;
  std::optional<Range> only = {};
  std::shared_ptr<Album> album = {};
};

using Opener = std::function<Video(const Abandoned&)>;
using ChoreReader = std::function<std::vector<Chore>(const Abandoned&)>;  // It may wait for storage.

// Any thread may call it, and only stop() and await_writers() wait. It is never destroyed.
class Scheduler {
 public:
  Route* add_route(const RouteSettings& settings);

  // Runs one opener for each of the job's parts, and stores the video in that part's `opened`.
  void open(const std::shared_ptr<Job>& job, std::vector<Opener> openers);

  // Starts one request for each of the job's parts.
  // `sharers` is the number of clips among which to share the idle cores, or 0 if other jobs will keep them busy.
  void submit(const std::shared_ptr<Job>& job, std::span<const Request> requests, const Look& look, int64_t sharers,
              PictureCache* cache = nullptr);

  // For each part, reads what its chores need, and then queues them for the cores.
  void submit_chores(const std::shared_ptr<Job>& job, std::vector<ChoreReader> readers);

  // Call before waiting for a job that `starts_when_awaited`.
  void start_queued();

  // Ends the job as soon as possible, and returns whether it may still write a frame.
  bool cancel(Job& job);
  void await_writers(const Job& job);

  // Cancels every job, present and future, and waits for the running tasks for at most so long.
  void stop(double seconds);

 private:
  int64_t count_spare_cores(Route& route);

  // All of these are called with the lock held. Those that are given it let go of it while they work.
  void admit(const std::shared_ptr<Job>& job, StorageQueue& tasks, StorageQueue& queue);
  template <auto kServe>
  Pool::Duty duty(auto& subject);
  Pool::Duty next_duty();
  void serve_storage(StorageQueue& queue, Pool::Lock& lock);
  void enqueue(const Owner& owner, Run run);
  void serve_cpu(Route& route, Pool::Lock& lock);
  void serve_upload(Route& route, Pool::Lock& lock);
  void finish_on_cpu(DecodedRun decoded, Pool::Lock& lock);
  void serve_nvdec(Backlog& backlog, Pool::Lock& lock);
  void serve_programs(Route& route, Pool::Lock& lock);
  void end_task(Owner owner, int64_t bytes, std::optional<Failure> failure, bool was_writer, Pool::Lock& lock);
  void count_down(Job& job);

  std::mutex mutex_;
  std::condition_variable quiet_;  // notified when a task of an abandoned part ends
  StorageQueue openings_;
  std::optional<Pool> pool_;
  int64_t storage_tasks_ = 0;  // running
  std::vector<Route*> routes_;
  std::map<Gpu*, Backlog> nvdecs_;
  std::set<Job*> jobs_;  // those that have tasks; the tasks keep them alive
  bool is_stopped_ = false;
};

}  // namespace torchvid
