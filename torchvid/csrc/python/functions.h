// The functions of the torchvid._cpu module, by subject. torchvid/_cpu.pyi says what they take and return.
#pragma once

#include "python/records.h"

namespace torchvid::binding {

extern PyMethodDef job_functions[], video_functions[], errand_functions[], stamp_functions[], sound_functions[];

}  // namespace torchvid::binding
