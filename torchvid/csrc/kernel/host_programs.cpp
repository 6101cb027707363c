#include "kernel/host_programs.h"

#include <memory>

#include "kernel/interpreter.h"
#include "kernel/vectors.h"

// Tells the compiler that no turn of the next loop depends on another.
#ifdef __clang__
#define TORCHVID_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TORCHVID_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace torchvid {
namespace {

// The crew of kernel/interpreter.h, as plain loops that the compiler turns into vector instructions.
struct OneThread {
  static constexpr int kBlurredAtOnce = 32;

  TORCHVID_INLINE void each(int64_t count, auto function) {
    TORCHVID_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) function(i);
  }

  TORCHVID_INLINE void each_pixel(int64_t height, int64_t width, auto function) {
    for (int64_t y = 0; y < height; ++y) {
      TORCHVID_INDEPENDENT
      for (int64_t x = 0; x < width; ++x) function(x, y);
    }
  }

  TORCHVID_INLINE auto total(int64_t count, auto sum, auto function) {
    for (int64_t i = 0; i < count; ++i) sum = sum + function(i);
    return sum;
  }

  TORCHVID_INLINE void count_levels(const Image image) {
    for (const Pixel pixel : std::span(image.pixels, image.height * image.width)) {
      for (int channel = 0; channel < 3; ++channel) ++equalizers[channel].entries[level(pixel, channel)];
    }
  }

  Equalizer equalizers[3];
};

TORCHVID_INLINE void interpret(const Program& program, void* frame, Pixel* scratch) {
  OneThread crew;
  const Step* steps = program.steps.data();
  Interpreter(crew, program.format, frame, scratch).run(steps, steps + program.steps.size());
}

struct alignas(64) CacheLine {
  Pixel pixels[16];
};

}  // namespace

void run_on_host(const PendingFrame& frame, int max_vector_bits) {
  // New memory costs more to touch than most programs take to run, so a thread keeps its own unless that is large.
  constexpr size_t kMaxKeptLines = (16 << 20) / sizeof(CacheLine);
  thread_local std::vector<CacheLine> scratch;
  const size_t lines = frame.program->scratch_pixels() * sizeof(Pixel) / sizeof(CacheLine) + 1;
  if (scratch.size() < lines) scratch = std::vector<CacheLine>(lines);
  Variants<interpret>::widest(max_vector_bits)(*frame.program, frame.address, reinterpret_cast<Pixel*>(scratch.data()));
  if (scratch.size() > kMaxKeptLines) scratch = std::vector<CacheLine>();
}

void FinishingConverter::convert(const Picture& picture, std::span<const Target> targets) {
  HostConverter::convert(picture, targets);
  for (const Target& target : targets) {
    if (target.view->program) run_on_host({target.view->program, target.address}, max_vector_bits_);
  }
}

}  // namespace torchvid
