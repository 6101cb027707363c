// What the engine's drivers share: chance, the part that Python plays, and a GPU that is really the CPU.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <utility>

#include "engine/scheduler.h"
#include "ffmpeg/engine.h"
#include "kernel/host_programs.h"
#include "libav/libav.h"
#include "mutate.h"
#include "storage/errands.h"

namespace torchvid::driver {

inline constexpr double kHangSeconds = 120;
inline constexpr int kWidestVectors = 512;

// It aborts, since the engine would catch an exception and pass it on as a video's failure.
inline void require(bool condition, const std::string& claim) {
  if (condition) return;
  std::fprintf(stderr, "untrue: %s\n", claim.c_str());
  std::abort();
}

inline bool one_in(size_t count) { return below(count) == 0; }
inline int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
inline double fraction() { return std::uniform_real_distribution()(generator); }
inline void dawdle(int64_t most_microseconds) {
  std::this_thread::sleep_for(std::chrono::microseconds(below(most_microseconds)));
}

template <typename Items>
auto& any_of(Items& items) {
  return items[below(std::size(items))];
}

// How often each thing has happened, so that the test can tell that no path has dropped out of reach.
class Tally {
 public:
  void operator()(const std::string& event) {
    const std::lock_guard lock(mutex_);
    ++counts_[event];
  }

  void print() {
    const std::lock_guard lock(mutex_);
    for (const auto& [event, count] : counts_) std::printf("%s: %ld\n", event.c_str(), count);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, long> counts_;
};

inline Tally& tally = lasting<Tally>;
inline Scheduler& scheduler = of_this_process<Scheduler>();
inline Errands& errands = of_this_process<Errands>();

inline std::string name_of(const Failure& failure) {
  constexpr const char* kNames[] = {"not a video", "damaged",   "truncated",     "changed",  "over limit", "unsuitable",
                                    "wrong table", "cancelled", "out of memory", "internal", "raised"};
  return kNames[failure.kind];
}

inline Buffer read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.good(), path + " can be read");
  return Buffer(std::istreambuf_iterator<char>(file), {});
}

// Far lower limits than the product's keep a mutated size from costing seconds.
inline OpeningRules usual_rules() {
  return {.limits = {.frames = 20'000, .pixels = 1 << 20, .expansion = 8}, .leading_packets = 32};
}

inline Source in_memory(const std::shared_ptr<Buffer>& bytes) {
  return {.object = {bytes}, .memory = HeldBytes{*bytes, {bytes}}};
}

// Each piece is an allocation of its own, so that reading past its end is seen.
inline Pieces pieces_of(std::vector<Buffer> buffers) {
  const auto owner = std::make_shared<std::vector<Buffer>>(std::move(buffers));
  return {{owner->begin(), owner->end()}, owner};
}

// The answer to Errand::kRead, whose reader is a Buffer in both drivers.
inline Pieces read_for(const Errand& errand) {
  const Buffer& file = *static_cast<const Buffer*>(errand.objects[0].held.get());
  std::vector<Buffer> buffers;
  for (size_t i = 0; i < errand.numbers.size(); i += 2) {
    const Bytes bytes = Bytes(file).subspan(errand.numbers[i], errand.numbers[i + 1]);
    buffers.emplace_back(bytes.begin(), bytes.end());
  }
  return pieces_of(std::move(buffers));
}

// As `wait` in python/jobs.cpp.
inline bool wait(Job& job, double seconds) {
  const Visit visit(job.route ? job.route->settings.gpu.get() : nullptr);
  if (!job.is_done()) job.done.wait(seconds);
  if (job.is_done()) job.done.ring();
  return job.is_done();
}

// Like the real one, it holds pictures back until finish(), which may fail.
class LateConverter : public Converter {
 public:
  explicit LateConverter(bool fails) : fails_(fails) {}

  void convert(const Picture& picture, std::span<const Target> targets) override {
    Held& held = held_.emplace_back(Held{picture, {targets.begin(), targets.end()}});
    for (int plane = 0; plane < 3 && picture.planes[plane]; ++plane) {
      const int64_t rows = plane ? -(-picture.height >> picture.chroma_shift_y) : picture.height;
      held.planes[plane].assign(picture.planes[plane], picture.planes[plane] + rows * picture.pitches[plane]);
      held.picture.planes[plane] = held.planes[plane].data();
    }
  }

  void finish() override {
    for (const Held& held : held_) HostConverter(kWidestVectors).convert(held.picture, held.targets);
    if (fails_) throw std::bad_alloc();
  }

 private:
  struct Held {
    Picture picture;
    std::vector<Target> targets;
    Buffer planes[3] = {};
  };

  const bool fails_;
  std::list<Held> held_;
};

// If `is_erratic`, it is slow at times, fails some runs, and holds others until a visit.
class PretendGpu : public Gpu {
 public:
  explicit PretendGpu(bool is_erratic) : is_erratic_(is_erratic) {}

  std::unique_ptr<Converter> make_converter() override { return std::make_unique<LateConverter>(happens(60)); }
  void run_programs(std::span<const PendingFrame> frames) override {
    if (happens(2)) dawdle(20'000);
    if (happens(60)) throw std::bad_alloc();
    for (const PendingFrame& frame : frames) run_on_host(frame, kWidestVectors);
    tally("ran programs on the GPU");
  }

  int engines() const override { return 3; }
  int capacity() const override { return capacity_.load(std::memory_order_relaxed); }

  std::string refusal(const Table& table, const PictureFormat&) const override {
    return suits_nvdec(table.stream.codec) && !table.is_irregular ? "" : "not for NVDEC";
  }

  int64_t decode(const Run& run, const std::atomic<bool>& can_dawdle, const Abandoned& abandoned) override {
    if (happens(10)) capacity_.store(between(1, 2 * engines()), std::memory_order_relaxed);
    if (happens(10)) await_visit(abandoned);
    if (happens(2)) dawdle(can_dawdle ? 40'000 : 20'000);
    if (happens(25)) throw std::runtime_error("failed at once");
    // FFmpeg's decoder must stay out of `on_cpu`, or the scheduler would keep the next run from the GPU.
    Continuation* const onward = run.continuation.get();
    Run own = run;
    own.threads = 1;
    if (onward) {
      require(onward->on_nvdec || onward->next_packet == onward->entry, "a new session starts at an entry");
      own.continuation = std::static_pointer_cast<Continuation>(std::exchange(onward->on_nvdec, nullptr));
      if (own.continuation) tally("carried on on the GPU");
      if (!own.continuation) {
        own.continuation.reset(
            new Continuation{onward->entry, onward->entry, {}, Lookout(run.table->stream, run.setup->headers, true)});
      }
    }
    Counters counters;
    HostConverter converter(kWidestVectors);
    decode_on_cpu(own, converter, counters, abandoned);
    if (happens(25)) {
      for (const Write& write : run.writes) *static_cast<uint8_t*>(write.address) ^= 0xff;
      throw std::runtime_error("failed after writing wrong pixels");
    }
    if (onward) {
      onward->next_packet = own.continuation->next_packet, onward->on_nvdec = own.continuation;
      onward->is_usable = own.continuation->is_usable.exchange(false);
    }
    return run.packets.size();
  }

  void wake() override { add_visitors(0); }
  void begin_visit() override { add_visitors(1); }
  void end_visit() override { add_visitors(-1); }
  bool needs_visit() const override { return waiters_ > 0; }

 private:
  bool happens(size_t once_in) const { return is_erratic_ && one_in(once_in); }

  void add_visitors(int count) {
    const std::lock_guard lock(mutex_);
    visitors_ += count;
    changed_.notify_all();
  }

  void await_visit(const Abandoned& abandoned) {
    tally("needed a visit");
    std::unique_lock lock(mutex_);
    ++waiters_, changed_.wait(lock, [&] { return visitors_ > 0 || abandoned; }), --waiters_;
    throw_if(abandoned);
  }

  const bool is_erratic_;
  std::atomic<int> capacity_ = 6, waiters_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  int visitors_ = 0;
};

}  // namespace torchvid::driver
