#include "engine/backlog.h"

#include <algorithm>

namespace torchvid {
namespace {

// Until this many runs have ended, each engine gets only one decoder, so that the first batch does not wait for more.
constexpr int64_t kWarmUpRuns = 56;
// Bounds on the search for a run that a core should take, which holds the scheduler's lock.
constexpr int kCandidates = 24, kMaxLookedAt = 512;
// A core takes a run only if it would finish this many times sooner than NVDEC. Other cores will take more of the
// work ahead, a core's speed varies, and one late run holds up its whole batch.
constexpr double kSafety = 1.45;

double macroblocks(const Run& run) { return run.setup->format.width * run.setup->format.height / 256.0; }

// Measured on one of an H100's engines, where the bit rate hardly matters. Pace corrects it for other GPUs.
double nvdec_seconds(const Run& run, int64_t pictures) { return pictures * (175e-6 + 0.15e-6 * macroblocks(run)); }

// Measured on one core of a server. Pace corrects it for others.
double cpu_seconds(const Run& run, int64_t pictures) {
  const Codec codec = run.table->stream.codec;
  const double cost = codec == Codec::kHevc ? 1.6 : codec == Codec::kVp9 ? 1.2 : 1;
  return pictures * (50e-6 + 1.1e-6 * macroblocks(run) * cost) + 0.2e-6 * run.size();
}

}  // namespace

void Pace::observe(double estimated, double measured) {
  constexpr double kMemory = 0.97;
  estimated_ = kMemory * estimated_ + estimated, measured_ = kMemory * measured_ + measured;
}

void Backlog::add(QueuedRun queued) {
  const int64_t pictures = queued.run.pictures_in(queued.run.packets);
  queued.nvdec_seconds = nvdec_seconds(queued.run, pictures), queued.cpu_seconds = cpu_seconds(queued.run, pictures);
  if (queued.owner.job->has_all_cores && std::ssize(queued.run.packets) >= kThreadedHelp.min_packets) {
    queued.cpu_threads = kThreadedHelp.threads, queued.cpu_seconds /= kThreadedHelp.cores;
  }
  const auto stays_ahead = [&](const QueuedRun& other) {
    return other.owner.job != queued.owner.job || other.nvdec_seconds >= queued.nvdec_seconds;
  };
  queue.insert(std::find_if(queue.rbegin(), queue.rend(), stays_ahead).base(), std::move(queued));
}

double Backlog::progress(double now) const {
  const double share = running_ ? std::min(1.0, 1.0 * gpu->engines() / running_) : 0;
  return progress_ + (now - progress_at_) * share / pace_.ratio();
}

void Backlog::count_running(int64_t change, double now) {
  progress_ = progress(now), progress_at_ = now;
  running_ += change;
}

bool Backlog::may_start() const {
  if (queue.empty() || running_ >= gpu->capacity()) return false;
  // A second decoder for each engine costs memory, and creating it stalls the others and the trainer.
  return running_ < gpu->engines() || (ended_ >= kWarmUpRuns && queue.front().owner.job->is_hurried);
}

QueuedRun Backlog::start() {
  QueuedRun queued = std::move(queue.front());
  queue.pop_front();
  count_running(1, now_in_seconds());
  total_due_ += queued.due = progress_ + queued.nvdec_seconds;
  is_hurried_ = queued.owner.job->is_hurried;
  can_dawdle = running_ > gpu->engines() || !is_hurried_;
  return queued;
}

void Backlog::end(const QueuedRun& ended) {
  const double now = now_in_seconds();
  count_running(-1, now);
  if (saturated_since_) pace_.observe(ended.nvdec_seconds, (now - *saturated_since_) * gpu->engines());
  saturated_since_ = queue.empty() ? std::nullopt : std::optional(now);
  ++ended_, total_due_ = running_ ? total_due_ - ended.due : 0;
  can_dawdle = running_ > gpu->engines() || !is_hurried_;
}

RunQueue::iterator Backlog::choose_for_cpu(const Route* route, int64_t free_cores) {
  auto best = queue.end();
  if (free_cores <= 0) return best;
  int64_t position = running_ - gpu->capacity();  // negative for the runs that NVDEC is about to take
  int64_t candidates = 0;
  double ahead = std::max(total_due_ - running_ * progress(now_in_seconds()), 0.0), best_gain = 0;
  for (auto each = queue.begin(); each != queue.end() && candidates < kCandidates && position < kMaxLookedAt; ++each) {
    const Job& job = *each->owner.job;
    const double nvdec_would_end = (ahead / gpu->engines() + each->nvdec_seconds) * pace_.ratio();
    ahead += each->nvdec_seconds;
    if (position++ < 0 || job.route != route || !job.is_hurried || each->run.continuation) continue;
    if (each->cpu_cores() > free_cores || each->cpu_seconds * cpu_pace.ratio() * kSafety > nvdec_would_end) continue;
    ++candidates;
    if (const double gain = each->nvdec_seconds / each->cpu_seconds; gain > best_gain) best = each, best_gain = gain;
  }
  return best;
}

}  // namespace torchvid
