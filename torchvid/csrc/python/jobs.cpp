// Starting jobs, and waiting for them.
#include "python/functions.h"

#include "ffmpeg/engine.h"
#include "libav/libav.h"

namespace torchvid::binding {
namespace {

Scheduler& scheduler() { return of_this_process<Scheduler>(); }

// Python's hold on a job. When it lets go, the job is cancelled, and only then are the tensors that it fills released.
struct HeldJob {
  HeldJob(std::shared_ptr<Job> job, Object outputs) : job(std::move(job)), outputs(std::move(outputs)) {}

  ~HeldJob() {
    if (job->birth.is_inherited()) {
      new auto(std::move(job));  // Leaked on purpose: a thread of the parent may have been changing it at the fork.
    } else if (!job->is_done() && scheduler().cancel(*job)) {
      PyThreadState* thread = PyEval_SaveThread();  // PyAV's log callback may want the GIL
      scheduler().await_writers(*job);
      PyEval_RestoreThread(thread);
    }
  }

  std::shared_ptr<Job> job;
  Object outputs;
};

bool adopt_ffmpeg(std::string library_path) { return libav::adopt(library_path.c_str()); }

Handle<Route> make_route(RouteSettings settings) {
  return {scheduler().add_route(settings), [](Route*) {}};
}

int64_t count_engines(Handle<Gpu> gpu) { return gpu->engines(); }

std::string refusal(Handle<Gpu> gpu, Handle<Video> video) {
  return gpu->refusal(*video->table, video->table->setups[0].format);
}

Handle<Counters> make_counters() { return std::make_shared<Counters>(); }

auto read_counters(Handle<Counters> counters) {
  const Counters& c = *counters;
  const std::map<std::string, int64_t> counts{{"nvdec_pictures", c.nvdec_pictures},
                                              {"cpu_pictures", c.cpu_pictures},
                                              {"bytes_read", c.bytes_read},
                                              {"cached_frames", c.cached_frames}};
  const std::map<std::string, double> seconds{
      {"index_seconds", c.index_seconds}, {"read_seconds", c.read_seconds}, {"cpu_seconds", c.cpu_seconds}};
  const BriefLock lock;
  return std::tuple(counts, seconds, c.fallbacks);
}

Handle<PictureCache> make_picture_cache(int64_t capacity) { return std::make_shared<PictureCache>(capacity); }

auto cache_usage(Handle<PictureCache> cache) { return std::tuple(cache->held_bytes(), cache->has_met_nameless.load()); }

int64_t first_picture_bytes(Handle<Video> video) { return picture_bytes(video->table->setups[0].format); }

Handle<Album> make_album(int64_t capacity) { return std::make_shared<Album>(capacity); }

void clear_album(Handle<Album> album) { album->clear(); }

Handle<Bookmark> make_bookmark() { return std::make_shared<Bookmark>(); }

int64_t max_carried_frames() { return Bookmark::kMaxCarriedFrames; }

bool holds_decoder(Handle<Bookmark> bookmark) { return bookmark->holds_decoder(); }

Handle<HeldJob> start_opening(std::vector<Opener> openers, Handle<Counters> counters, Handle<Bell> watcher,
                              bool starts_when_awaited = false) {
  const auto job = std::make_shared<Job>(openers.size(), std::move(counters));
  job->watcher = std::move(watcher), job->starts_when_awaited = starts_when_awaited;
  scheduler().open(job, std::move(openers));
  return std::make_shared<HeldJob>(job, Object());
}

Handle<HeldJob> open(std::vector<Source> sources, OpeningRules rules, Handle<Counters> counters, Handle<Bell> watcher,
                     bool starts_when_awaited) {
  std::vector<Opener> openers;
  for (Source& source : sources) openers.push_back(std::bind_front(open_video, std::move(source), rules));
  return start_opening(std::move(openers), std::move(counters), std::move(watcher), starts_when_awaited);
}

Handle<HeldJob> reopen(Handle<Video> video, OpeningRules rules, Handle<Counters> counters) {
  const auto opener = [file = video->file, rules](const Abandoned& abandoned) {
    return Video{file, find_table({*file, abandoned}, rules)};
  };
  return start_opening({opener}, std::move(counters), nullptr);
}

Handle<HeldJob> submit(Handle<Route> route, std::vector<Request> requests, Look look, Object outputs,
                       Handle<Counters> counters, bool is_hurried, int64_t sharers, Handle<PictureCache> cache,
                       bool starts_when_awaited) {
  const auto job = std::make_shared<Job>(requests.size(), std::move(counters));
  job->route = route.get(), job->is_hurried = is_hurried, job->starts_when_awaited = starts_when_awaited;
  if (const char* bits = std::getenv("TORCHVID_VECTOR_BITS")) job->max_vector_bits = std::atoi(bits);
  auto held = std::make_shared<HeldJob>(job, std::move(outputs));
  scheduler().submit(job, requests, look, sharers, cache.get());
  return held;
}

// The sound is open once the job is done.
std::tuple<Handle<HeldJob>, Handle<Sound>> start_opening_sound(Source source, SoundRules rules) {
  const auto sound = std::make_shared<Sound>();
  const auto opener = [=](const Abandoned& abandoned) {
    return *sound = open_sound(source, rules, abandoned), Video();
  };
  return {start_opening({opener}, make_counters(), nullptr), sound};
}

Handle<HeldJob> submit_sounds(Handle<Route> route, std::vector<SoundRequest> requests, Object outputs,
                              Handle<Counters> counters) {
  std::vector<ChoreReader> readers;
  for (SoundRequest& request : requests)
    readers.push_back(std::bind_front(read_stretches, std::move(request), counters));
  const auto job = std::make_shared<Job>(readers.size(), std::move(counters));
  job->route = route.get();
  auto held = std::make_shared<HeldJob>(job, std::move(outputs));
  scheduler().submit_chores(job, std::move(readers));
  return held;
}

bool is_done(Handle<HeldJob> held) { return held->job->is_done(); }

bool wait(Handle<HeldJob> held, double seconds) {
  Job& job = *held->job;
  if (job.birth.is_inherited()) throw Failure{Failure::kCancelled};
  const Visit visit(job.route ? job.route->settings.gpu.get() : nullptr);
  if (job.starts_when_awaited) scheduler().start_queued();
  if (!job.is_done()) job.done.wait(seconds);
  if (job.is_done()) job.done.ring();  // for any other thread that waits
  return job.is_done();
}

void cancel(Handle<HeldJob> held) {
  if (!held->job->birth.is_inherited()) scheduler().cancel(*held->job);
}

void await_writers(Handle<HeldJob> held) {
  if (!held->job->birth.is_inherited()) scheduler().await_writers(*held->job);
}

std::vector<Job::Part>& parts_of(const HeldJob& held) {
  if (!held.job->is_done()) throw std::logic_error("the job is not done");
  return held.job->parts;
}

// The failures are moved out. One may carry an exception whose traceback comes to refer to the job, and Python cannot
// collect a cycle that passes through native code.
std::vector<std::tuple<int64_t, Failure>> take_failures(Handle<HeldJob> held) {
  Dropped::release();
  std::vector<std::tuple<int64_t, Failure>> failures;
  for (int64_t position = 0; Job::Part& part : parts_of(*held)) {
    if (part.failure) failures.emplace_back(position, *std::exchange(part.failure, std::nullopt));
    ++position;
  }
  return failures;
}

using Opened = std::tuple<Handle<Video>, Array, double, Array, int64_t, int64_t, double>;

std::vector<std::optional<Opened>> take_videos(Handle<HeldJob> held) {
  std::vector<std::optional<Opened>> videos;
  for (Job::Part& part : parts_of(*held)) {
    auto& opened = videos.emplace_back();
    const auto table = part.opened.table;
    if (!table) continue;
    const auto [height, width] = table->cropped_size();
    const Ratio ratio = table->pixel_aspect.otherwise({1, 1});
    const double aspect = static_cast<double>(ratio.numerator) / ratio.denominator;
    const bool turns = table->orientation.transposed;
    opened.emplace(std::make_shared<Video>(std::move(part.opened)), Array(table, table->pts), table->end,
                   Array(table, table->keyframes), turns ? width : height, turns ? height : width,
                   turns ? 1 / aspect : aspect);
  }
  return videos;
}

Handle<Bell> make_bell() { return std::make_shared<Bell>(); }

void ring(Handle<Bell> bell) { bell->ring(); }

void listen(Handle<Bell> bell, double seconds, Handle<Gpu> gpu) {
  const Visit visit(gpu.get());
  bell->wait(seconds);
}

bool needs_visit(Handle<Gpu> gpu) { return gpu->needs_visit(); }

void stop(double seconds) { scheduler().stop(seconds); }

}  // namespace

PyMethodDef job_functions[] = {method<adopt_ffmpeg, Gil::kHold>("adopt_ffmpeg"),
                               method<make_route, Gil::kHold>("make_route"),
                               method<count_engines, Gil::kHold>("count_engines"),
                               method<refusal, Gil::kHold>("refusal"),
                               method<make_counters, Gil::kHold>("make_counters"),
                               method<read_counters, Gil::kHold>("read_counters"),
                               method<make_picture_cache, Gil::kHold>("make_picture_cache"),
                               method<cache_usage, Gil::kHold>("cache_usage"),
                               method<first_picture_bytes, Gil::kHold>("picture_bytes"),
                               method<make_album, Gil::kHold>("make_album"),
                               method<clear_album, Gil::kHold>("clear_album"),
                               method<make_bookmark, Gil::kHold>("make_bookmark"),
                               method<max_carried_frames, Gil::kHold>("max_carried_frames"),
                               method<holds_decoder, Gil::kHold>("holds_decoder"),
                               method<open, Gil::kHold>("open"),
                               method<reopen, Gil::kHold>("reopen"),
                               method<submit, Gil::kHold>("submit"),
                               method<start_opening_sound, Gil::kHold>("open_sound"),
                               method<submit_sounds, Gil::kHold>("submit_sounds"),
                               method<is_done, Gil::kHold>("is_done"),
                               method<wait, Gil::kRelease>("wait"),
                               method<cancel, Gil::kHold>("cancel"),
                               method<await_writers, Gil::kRelease>("await_writers"),
                               method<take_failures, Gil::kHold>("take_failures"),
                               method<take_videos, Gil::kHold>("take_videos"),
                               method<make_bell, Gil::kHold>("make_bell"),
                               method<ring, Gil::kHold>("ring"),
                               method<listen, Gil::kRelease>("listen"),
                               method<needs_visit, Gil::kHold>("needs_visit"),
                               method<free_idle_cpu_decoders, Gil::kRelease>("free_idle_decoders"),
                               method<stop, Gil::kRelease>("stop"),
                               {}};

}  // namespace torchvid::binding
