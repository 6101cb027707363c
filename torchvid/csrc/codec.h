#pragma once

#include <cstdint>

namespace torchvid {

// The codecs whose packets torchvid reads itself.
enum class Codec : int64_t { kOther, kH264, kHevc, kVp8, kVp9, kAv1, kMpeg4, kMpeg2 };

// FFmpeg's, in the same order.
inline constexpr const char* kCodecNames[] = {"", "h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2video"};

// Whether the stream is made of NAL units.
inline bool has_parameter_sets(Codec codec) { return codec == Codec::kH264 || codec == Codec::kHevc; }

// Whether all decoders must agree bit for bit.
inline bool is_bit_exact(Codec codec) { return codec >= Codec::kH264 && codec <= Codec::kAv1; }

}  // namespace torchvid
