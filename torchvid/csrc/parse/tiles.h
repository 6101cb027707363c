// Looks for damage in VP8, VP9 and AV1 without decoding, since NVDEC reports none. It reads the headers and the sizes
// of the tiles, or of VP8's partitions. Of their content, it can tell only whether a stretch has been overwritten with
// one repeated byte.
#pragma once

#include <memory>

#include "codec.h"
#include "parse/coded_frames.h"
#include "parse/readers.h"

namespace torchvid {

class TileChecker {
 public:
  virtual ~TileChecker() = default;

  // Takes whole packets in decoding order, starting at a keyframe, and may jump to a later keyframe. False is only a
  // suspicion, for a decoder to judge. After it, the answers mean nothing until the next keyframe.
  virtual bool is_plausible(Bytes packet) = 0;

  // The last packet's frames, in AV1. They come from here because the check must read every header in full anyway.
  CodedFrames frames;
};

std::unique_ptr<TileChecker> make_vp8_partition_checker();
std::unique_ptr<TileChecker> make_vp9_tile_checker();
std::unique_ptr<TileChecker> make_av1_tile_checker(Bytes headers);

// Null for other codecs. `headers` holds AV1's sequence header OBU, if the container has one.
inline std::unique_ptr<TileChecker> make_tile_checker(Codec codec, Bytes headers) {
  if (codec == Codec::kVp8) return make_vp8_partition_checker();
  if (codec == Codec::kVp9) return make_vp9_tile_checker();
  return codec == Codec::kAv1 ? make_av1_tile_checker(headers) : nullptr;
}

}  // namespace torchvid
