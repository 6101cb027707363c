// The CPU engine. It takes every codec. What NVDEC fails on is decoded again here, before it is called damaged.
#pragma once

#include "counters.h"
#include "kernel/converter.h"
#include "plan/run.h"

namespace torchvid {

// Decodes a run, and returns once the converter has been given all its wanted pictures.
void decode_on_cpu(const Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned);

void free_idle_cpu_decoders();

}  // namespace torchvid
