// Trial decoding, to learn what the headers leave open. The pixels are not used, so filters are switched off.
#pragma once

#include "index/table.h"

namespace torchvid {

// What a decoder gave: a picture, or an error in place of one.
struct Outcome {
  int64_t packet;
  bool is_keyframe = false, failed = false;
};

// Decodes the first `count` packets just as the CPU engine would. The table needs only its stream, setups and store.
std::vector<Outcome> try_decoding(const Table& table, int64_t count, const Access& access);

// What a decoder makes of a keyframe in a container that states this size and these tags, if it gives a picture.
std::optional<Glimpse> glimpse(const Stream& stream, Bytes headers, Bytes keyframe, const Limits& limits,
                               int64_t width = 0, int64_t height = 0, const FfmpegTags& container = {});

}  // namespace torchvid
