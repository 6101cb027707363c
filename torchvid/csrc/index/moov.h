// Finds the moov box, which is an MP4's index, in few reads.
#pragma once

#include "storage/file.h"

namespace torchvid {

// Holds the parameter sets and messages before a first picture, with the one in which an encoder names its settings.
inline constexpr int64_t kFirstPacketHead = 4 << 10;

// The parts of the file that opening it has read. Each is read with what follows, which is often wanted next.
class Windows {
 public:
  explicit Windows(const Access& access) : access(access) {}

  // As much of this as the file holds. It stays valid for as long as this object does.
  Bytes at(int64_t offset, int64_t size);

  const Access& access;

 private:
  std::vector<std::pair<int64_t, Pieces>> windows_;
};

// The body of the moov box, or nothing unless the file is an MP4 that has one in an ordinary place.
Bytes read_moov(Windows& file);

}  // namespace torchvid
