#pragma once

#include <cstdint>

namespace torchvid {

// The codecs whose packets torchvid reads itself.
enum class Codec : int64_t { kOther, kH264, kHevc, kVp8, kVp9, kAv1, kMpeg4, kMpeg2 };

// FFmpeg's, in the same order.
inline constexpr const char* kCodecNames[] = {"", "h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2video"};

// Whether the stream is made of NAL units.
inline bool has_parameter_sets(Codec codec) { return codec == Codec::kH264 || codec == Codec::kHevc; }

// Whether NVDEC gives the same answer as the CPU. In the MPEG codecs decoders need not agree bit for bit, and in VP8
// NVDEC reports no damage, nor can any be seen without decoding.
inline bool suits_nvdec(Codec codec) {
  return has_parameter_sets(codec) || codec == Codec::kVp9 || codec == Codec::kAv1;
}

}  // namespace torchvid
