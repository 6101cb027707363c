#pragma once

#include <cstdint>

namespace torchvid {

// The codecs whose packets torchvid reads itself. Mirrored by torchvid.index.bitstream.Codec.
enum class Codec : int64_t { kOther, kH264, kHevc, kVp8, kVp9, kAv1, kMpeg4, kMpeg2 };

}  // namespace torchvid
