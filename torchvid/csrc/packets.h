#pragma once

#include <cstdint>

namespace torchvid {

// Where a packet lies in a file or a buffer.
struct Span {
  int64_t offset, size;
};

// The packets or frames numbered from `first` up to, but without, `stop`.
struct Range {
  int64_t first, stop;
};

// A packet that an engine is to decode. Mirrored by torchvid.engine.runs.
struct RunPacket {
  int64_t number;        // in the stream
  int64_t offset, size;  // in the run's payload
  int64_t is_shown;      // the decoder will give a picture for it
  int64_t may_fail;      // it may refer to pictures before the run, and no wanted picture refers to it
  int64_t is_droppable;  // no other packet of the run needs it
};

inline constexpr int64_t kNoPicture = -1;  // the rank of a packet that shows none

}  // namespace torchvid
