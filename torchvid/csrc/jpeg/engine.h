// Gives the usual JPEGs of a run to torchvid's own decoder.
#pragma once

#include "counters.h"
#include "kernel/converter.h"
#include "plan/run.h"

namespace torchvid::jpeg {

// Gives the converter the pictures that it can decode, and returns a run of the others.
Run decode_usual(const Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned);

}  // namespace torchvid::jpeg
