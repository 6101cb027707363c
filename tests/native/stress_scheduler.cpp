// Uses the scheduler from many threads at once, over unreliable storage and an unreliable GPU, and checks every frame.
// tests/test_sanitizers.py builds it with sanitizers.
// Usage: stress_scheduler FFMPEG_LIBRARY JOBS FILE...
#include <deque>
#include <numeric>

#include "driver.h"

namespace {

using namespace torchvid;
using namespace torchvid::driver;

constexpr int kClients = 8, kErrandThreads = 3;
constexpr int64_t kSide = 8, kFrameSize = 3 * kSide * kSide;
constexpr uint8_t kUnwritten = 0xa5;

struct Film {
  int64_t frame_count() const { return reference.size() / kFrameSize; }

  std::string path;
  std::shared_ptr<Buffer> bytes;
  Framing framing;
  Buffer reference;  // every frame, from one decoder on one thread
};

struct OpenFilm {
  const Film* film;
  std::shared_ptr<Video> video;
  bool is_foreign;  // it is read by errands
};

// As a VideoDecoder, which stays with one route and makes one request at a time.
struct Reader {
  OpenFilm open;
  Route* route;
  std::shared_ptr<Bookmark> bookmark = std::make_shared<Bookmark>();
  int64_t next_frame = 0;
};

struct Clip {
  OpenFilm open;
  Numbers frames = {};
  Buffer pixels = {};
  bool is_inverted = one_in(3);  // by a program, which shows if that runs twice or not at all
};

std::vector<Film> films;
std::vector<Route*> routes;
std::shared_ptr<Gpu> gpu;

// These are relaxed, so that they order nothing that the engine has left unordered.
std::atomic<long> jobs_started = 0, errands_lost = 0;
std::atomic<bool> is_stopping = false;
constexpr auto kRelaxed = std::memory_order_relaxed;

// What the clients pass to each other.
struct {
  std::mutex mutex;
  std::vector<OpenFilm> open_films;
  std::weak_ptr<Job> exposed_job;
} common;

Slot slot_for(const Film& film, const Numbers& frames, Buffer& pixels) {
  pixels.assign(frames.size() * kFrameSize, kUnwritten);
  const Layout layout{{std::ssize(frames)}, {kFrameSize}, {kSide * kSide, kSide, 1}};
  return {frames, {film.framing}, reinterpret_cast<uintptr_t>(pixels.data()), layout};
}

void load_film(const std::string& path) {
  Film& film = films.emplace_back(Film{path, std::make_shared<Buffer>(read_file(path))});
  const Abandoned never = false;
  const Video video = open_video(in_memory(film.bytes), usual_rules(), never);
  // A band across the picture tells the frames apart, and spares the slow instrumented kernel the rest.
  const PictureFormat& picture = video.table->setups[0].format;
  const std::array<double, 4> band{picture.height / 4.0, 0, kSide, double(picture.width)};
  film.framing = {band, band, {kSide, kSide}};
  Numbers frames(video.table->packet_of_frame.size());
  std::iota(frames.begin(), frames.end(), 0);
  const Slot slot = slot_for(film, frames, film.reference);
  Counters counters;
  HostConverter converter(kWidestVectors);
  for (const Reading& reading : lay_out(video, Wanted(*video.table, {&slot, 1}, {}), 1, 1)) {
    for (const Run& run : read_runs(video, reading, counters, never)) decode_on_cpu(run, converter, counters, never);
  }
  std::set<Buffer> distinct;
  for (auto at = film.reference.begin(); at != film.reference.end(); at += kFrameSize)
    distinct.emplace(at, at + kFrameSize);
  require(distinct.size() == frames.size(), "the frames of " + path + " can be told apart");
}

void serve_errands() {
  while (const auto errand = errands.take().first) {
    if (one_in(4)) dawdle(20'000);
    const Object& file = errand->objects[0];
    if (one_in(40)) {
      errands_lost.fetch_add(1, kRelaxed), tally("lost an errand");
    } else if (one_in(25) || errand->kind == Errand::kScan) {
      errands.answer(*errand, Failure{Failure::kRaised, "", file});
    } else if (errand->kind == Errand::kOpen) {
      errands.answer(*errand, ForeignFile{file, std::ssize(*static_cast<Buffer*>(file.held.get())), "", one_in(2)});
    } else {
      errands.answer(*errand, read_for(*errand));
    }
  }
}

struct Pending {
  std::shared_ptr<Job> job;
  std::vector<Clip> clips;  // one for each part
  bool may_be_cancelled = false;
  bool is_read_on = false;
  long errands_lost_before = errands_lost.load(kRelaxed);
};

class Client {
 public:
  void run() {
    while (!is_stopping.load(kRelaxed)) act();
    start_opening();  // which may come before, during or after stop()
    while (!pending_.empty()) end_one();
    while (!abandoned_.empty()) check_oldest_abandoned();
  }

 private:
  void act() {
    if (pending_.size() > below(4)) return end_one();
    if (one_in(20)) meddle();
    if (one_in(100)) free_idle_cpu_decoders();
    const auto open = any_open_film();
    if (!open || one_in(6)) return start_opening();
    one_in(4) ? read_on(*open) : start_decoding(*open);
  }

  static std::optional<OpenFilm> any_open_film() {
    const std::lock_guard lock(common.mutex);
    return common.open_films.empty() ? std::nullopt : std::optional(any_of(common.open_films));
  }

  static void share(OpenFilm open) {
    constexpr size_t kMaxOpenFilms = 24;
    const std::lock_guard lock(common.mutex);
    std::vector<OpenFilm>& all = common.open_films;
    std::swap(all.size() < kMaxOpenFilms ? all.emplace_back() : any_of(all), open);
  }

  // Any thread may wait for a job or cancel it.
  static void meddle() {
    std::shared_ptr<Job> job;
    if (const std::lock_guard lock(common.mutex); true) job = common.exposed_job.lock();
    if (job && !wait(*job, 0.01 * fraction())) scheduler.cancel(*job);
  }

  Pending& add_pending(std::vector<Clip> clips, Route* route) {
    jobs_started.fetch_add(1, kRelaxed);
    const auto job = std::make_shared<Job>(clips.size(), std::make_shared<Counters>());
    job->route = route, job->is_hurried = !one_in(4);
    if (one_in(2)) job->watcher = bell_;
    return pending_.emplace_back(Pending{job, std::move(clips)});
  }

  void start_opening() {
    std::vector<Clip> clips;
    std::vector<Opener> openers;
    for (int64_t count = between(1, 4); count > 0; --count) {
      const Film& film = any_of(films);
      const Source sources[] = {{.object = {film.bytes}}, {{film.bytes}, film.path}, in_memory(film.bytes)};
      const Source& source = any_of(sources);
      OpeningRules rules = usual_rules();
      rules.briefly = one_in(2);
      clips.push_back({{&film, nullptr, &source == sources}});
      openers.push_back(std::bind_front(open_video, source, rules));
    }
    scheduler.open(add_pending(std::move(clips), nullptr).job, std::move(openers));
  }

  static Clip clip_of(const OpenFilm& open, int64_t first, int64_t count, int64_t step) {
    Clip clip{open};
    for (int64_t frame = first; frame < open.film->frame_count() && count-- > 0; frame += step)
      clip.frames.push_back(frame);
    return clip;
  }

  static Request request_for(Clip& clip) {
    Slot slot = slot_for(*clip.open.film, clip.frames, clip.pixels);
    if (clip.is_inverted) slot.framings[0].program = {{double(Operation::kInvert)}};
    return {clip.open.video, {slot}, between(1, 4)};
  }

  void start_decoding(OpenFilm open) {
    std::vector<Clip> clips;
    for (int64_t count = between(1, 4); count > 0; --count, open = *any_open_film()) {
      clips.push_back(clip_of(open, below(open.film->frame_count()), between(1, 16), between(0, 5)));
    }
    Pending& pending = add_pending(std::move(clips), any_of(routes));
    std::vector<Request> requests;
    for (Clip& clip : pending.clips) requests.push_back(request_for(clip));
    scheduler.submit(pending.job, requests, {}, below(3));
    if ((pending.may_be_cancelled = one_in(4))) {
      const std::lock_guard lock(common.mutex);
      common.exposed_job = pending.job;
    }
  }

  // The clients together keep more bookmarks than may hold decoders, so they take them from each other.
  void read_on(const OpenFilm& open) {
    if (readers_.size() < 2 * Bookmark::kMaxContinuations / kClients) readers_.push_back({open, any_of(routes)});
    Reader& reader = any_of(readers_);
    if (one_in(6)) reader = {open, any_of(routes)};
    for (int64_t turns = between(1, 6); turns > 0; --turns) {
      const int64_t frames = reader.open.film->frame_count();
      int64_t first = reader.next_frame + one_in(4) * below(4);
      if (first >= frames || one_in(12)) first = below(frames);
      Pending& pending = add_pending({clip_of(reader.open, first, between(1, 4), between(1, 2))}, reader.route);
      pending.is_read_on = true;
      Request request = request_for(pending.clips[0]);
      request.bookmark = reader.bookmark, request.reads_on = one_in(2);
      reader.next_frame = pending.clips[0].frames.back() + 1;
      scheduler.submit(pending.job, {&request, 1}, {}, 1);
      if (reader.bookmark->holds_decoder()) tally("kept a decoder");
      end(std::prev(pending_.end()));
    }
  }

  void end_one() { end(std::next(pending_.begin(), below(pending_.size()))); }

  void end(std::list<Pending>::iterator pending) {
    one_in(6) ? abandon(*pending) : finish(*pending);
    pending_.erase(pending);
  }

  // As ~HeldJob in python/jobs.cpp. The job itself may live on, with tasks that wait for storage.
  void abandon(Pending& pending) {
    if (one_in(2)) wait(*pending.job, 0.03 * fraction());
    if (!pending.job->is_done() && scheduler.cancel(*pending.job)) {
      scheduler.await_writers(*pending.job);
      tally("awaited writers");
    }
    for (Clip& clip : pending.clips) std::ranges::fill(abandoned_.emplace_back(std::move(clip.pixels)), kUnwritten);
    while (abandoned_.size() > 8) check_oldest_abandoned();
  }

  void check_oldest_abandoned() {
    const Buffer& pixels = abandoned_.front();
    require(std::ranges::count(pixels, kUnwritten) == std::ssize(pixels), "nothing is written after a cancellation");
    abandoned_.pop_front();
  }

  // Only jobs that may wait for a lost errand are cancelled, so any other that is left asleep shows as a hang.
  void cancel_stuck_jobs() {
    for (Pending& pending : pending_) {
      const bool has_errands =
          std::ranges::any_of(pending.clips, [](const Clip& clip) { return clip.open.is_foreign; });
      if (has_errands && pending.errands_lost_before != errands_lost.load(kRelaxed)) {
        pending.may_be_cancelled = true, scheduler.cancel(*pending.job);
      }
    }
  }

  void finish(Pending& pending) {
    constexpr double kNapSeconds = 0.1;
    Job& job = *pending.job;
    for (const double began = now_in_seconds(); !job.is_done(); cancel_stuck_jobs()) {
      require(now_in_seconds() - began < kHangSeconds, "every job ends");
      const Visit visit(job.watcher ? gpu.get() : nullptr);  // as `listen` in python/jobs.cpp
      job.watcher ? bell_->wait(kNapSeconds) : void(wait(job, kNapSeconds));
    }
    for (size_t i = 0; i < job.parts.size(); ++i) check_part(pending, job.parts[i], pending.clips[i]);
    if (job.route && job.route->nvdec && !pending.is_read_on) tally_engines(*job.counters);
  }

  static void tally_engines(const Counters& counters) {
    std::map<std::string, int64_t> fallbacks;
    if (const BriefLock lock; true) fallbacks = counters.fallbacks;
    for (const auto& [reason, count] : fallbacks) tally("fell back, " + reason);
    if (fallbacks.empty() && counters.cpu_pictures > 0) tally("helped the GPU");
  }

  static void check_part(const Pending& pending, Job::Part& part, const Clip& clip) {
    const Route* route = pending.job->route;
    if (const auto failure = std::exchange(part.failure, std::nullopt)) {
      const bool has_cause =
          (failure->kind == Failure::kCancelled && (pending.may_be_cancelled || is_stopping.load(kRelaxed))) ||
          (failure->kind == Failure::kRaised && clip.open.is_foreign) ||
          (failure->kind == Failure::kOutOfMemory && route && route->settings.gpu);
      require(has_cause,
              clip.open.film->path + " fails only when made to: " + name_of(*failure) + ", " + failure->cause);
      return tally(name_of(*failure));
    }
    if (!route) return share({clip.open.film, std::make_shared<Video>(std::move(part.opened)), clip.open.is_foreign});
    const Film& film = *clip.open.film;
    for (size_t i = 0; i < clip.frames.size(); ++i) {
      const Bytes wanted = Bytes(film.reference).subspan(clip.frames[i] * kFrameSize, kFrameSize);
      const auto undone = [&](uint8_t value) { return clip.is_inverted ? 255 - value : value; };
      require(std::ranges::equal(Bytes(clip.pixels).subspan(i * kFrameSize, kFrameSize), wanted, {}, undone),
              "frame " + std::to_string(clip.frames[i]) + " of " + film.path + " is right");
    }
    tally("decoded");
  }

  const std::shared_ptr<Bell> bell_ = std::make_shared<Bell>();
  std::list<Pending> pending_;
  std::vector<Reader> readers_;
  std::deque<Buffer> abandoned_;
};

}  // namespace

int main(int count, char** arguments) {
  require(count > 3 && libav::adopt(arguments[1]), "the arguments name FFmpeg and some videos");
  for (int i = 3; i < count; ++i) load_film(arguments[i]);
  gpu = std::make_shared<PretendGpu>(true);
  routes = {scheduler.add_route({.cores = 4}), scheduler.add_route({gpu, false, 2}),
            scheduler.add_route({gpu, true, 3, 2}), scheduler.add_route({gpu, true, 1, 1})};
  std::vector<std::thread> threads;
  for (int i = 0; i < kErrandThreads; ++i) threads.emplace_back(serve_errands);
  for (int i = 0; i < kClients; ++i) threads.emplace_back([] { Client().run(); });
  for (const long jobs = std::stol(arguments[2]); jobs_started.load(kRelaxed) < jobs;) dawdle(10'000);
  is_stopping = true;
  const double began = now_in_seconds();
  scheduler.stop(kHangSeconds);
  require(now_in_seconds() - began < kHangSeconds, "stop() ends every task");
  for (std::thread& thread : threads) thread.join();
  tally.print();
}
