#pragma once

#include <cstdint>

namespace torchvid {

// The codecs whose packets torchvid reads itself.
enum class Codec : int64_t { kOther, kH264, kHevc, kVp8, kVp9, kAv1, kMpeg4, kMpeg2 };

// FFmpeg's names for them, in the same order.
inline constexpr const char* kCodecNames[] = {"", "h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2video"};

// The code of ITU-T H.273 for primaries, a transfer function or a matrix that a file does not state.
inline constexpr int64_t kUnspecifiedColour = 2;

// Whether the stream is made of NAL units.
inline bool has_parameter_sets(Codec codec) { return codec == Codec::kH264 || codec == Codec::kHevc; }

// Whether NVDEC and the CPU give the same errors, and the same pixels for an intact stream. In MPEG-2 and MPEG-4,
// decoders need not agree bit for bit.
inline bool suits_nvdec(Codec codec) {
  return has_parameter_sets(codec) || codec == Codec::kVp8 || codec == Codec::kVp9 || codec == Codec::kAv1;
}

}  // namespace torchvid
