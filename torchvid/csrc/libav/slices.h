// Makes a decoder own up to slices that it gave up on.
#pragma once

#include "libav/libav.h"

namespace torchvid::libav {

// FFmpeg's VP8 decoder stops a picture when a partition runs out, drops the error, and gives the picture out with the
// rest as its memory had it. After this call, such a picture has `decode_errors`. The context must not be open yet.
void mark_unfinished_pictures(Context* context);

}  // namespace torchvid::libav
