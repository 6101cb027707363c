// Stretches of sound, each with the samples that decoding and resampling the whole track would give there.
#pragma once

#include "counters.h"
#include "plan/run.h"
#include "sound/table.h"

namespace torchvid {

// Host memory to fill. At `address` go float samples [copies, channels, count], and at `pad_address` bytes
// [copies, count] that are 1 where the track has no sound. Mirrored by torchvid.engine.sounds, like SoundRequest.
struct SoundSlot {
  double start;  // seconds on the file's clock; the first sample is the nearest
  int64_t count, copies;
  int64_t address, pad_address;  // the second may be 0
};

struct SoundRequest {
  std::shared_ptr<Sound> sound;
  int64_t rate, channels;
  std::vector<SoundSlot> slots;
};

// Reads the packets of each slot, and returns the work of filling it. No slot's samples depend on another's.
std::vector<Chore> read_stretches(const SoundRequest& request, const std::shared_ptr<Counters>& counters,
                                  const Abandoned& abandoned);

}  // namespace torchvid
