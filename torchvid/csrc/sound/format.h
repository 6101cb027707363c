#pragma once

#include <string>

#include "parse/readers.h"

namespace torchvid {

// The container's description of a sound track, which a decoder needs before its first packet. Zero stands for what
// the container does not say. Mirrored by torchvid.engine.sound_scan.
struct SoundFormat {
  std::string codec_name, decoder_name;  // FFmpeg's
  Buffer extradata;
  int64_t rate = 0;
  std::string layout;  // of the channels, by FFmpeg's name
  int64_t block_align = 0, bits_per_coded_sample = 0, codec_tag = 0, bit_rate = 0;
};

}  // namespace torchvid
