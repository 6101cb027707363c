#pragma once

#include "kernel/records.h"

namespace torchvid {

enum class InstructionSet : int64_t { kBest, kBaseline };

// Writes one view of a picture at `address`.
void convert_on_host(const Picture& picture, const View& view, void* address, InstructionSet instructions);

}  // namespace torchvid
