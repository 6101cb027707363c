// The CPU engine. It takes every codec, and is the judge of damage.
#pragma once

#include "counters.h"
#include "kernel/converter.h"
#include "plan/run.h"

namespace torchvid {

// Gives the converter the run's wanted pictures, on this thread.
void decode_on_cpu(const Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned);

void free_idle_cpu_decoders();

}  // namespace torchvid
