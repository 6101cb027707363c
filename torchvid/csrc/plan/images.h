// The runs of an image, or of a sequence of them, whose formats are known only once their files have been read.
#pragma once

#include "plan/planner.h"

namespace torchvid {

std::vector<Run> read_images(const Video& video, const Reading& reading, Counters& counters,
                             const Abandoned& abandoned);

}  // namespace torchvid
