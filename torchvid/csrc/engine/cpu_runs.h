// What a CPU core does with a run. It decodes it, perhaps filling the picture cache, or converts cached pictures.
#pragma once

#include "ffmpeg/engine.h"

namespace torchvid {

// The converter may hold on to the run's views until it has finished.
inline void work_on_cpu(Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned) {
  if (!run.recalled.empty()) {
    for (size_t i = 0; i < run.writes.size(); ++i) {
      const Target target = run.in_colour(run.target_of(run.writes[i]), run.recalled[i]->colour);
      converter.convert(run.recalled[i]->picture, {&target, 1});
    }
    counters.cached_frames += run.writes.size();
    return;
  }
  try {
    decode_on_cpu(run, converter, counters, abandoned);
    if (run.filling) run.filling->publish();
  } catch (const Failure& failure) {
    if (!run.filling || !(failure.is_damage() || failure.kind == Failure::kNotAVideo)) throw;
    // Filling the cache decodes the whole group, and the wanted frames may not depend on the damaged part of it.
    // The same goes for a picture whose colours cannot be converted (kNotAVideo), which only decoding reveals.
    run.filling->condemn(), drop_filling(run);
    decode_on_cpu(run, converter, counters, abandoned);
  }
}

}  // namespace torchvid
