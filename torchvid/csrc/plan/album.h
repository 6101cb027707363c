// Copies of one video's decoded pictures, as their decoder gave them, from which any frame can be made again.
#pragma once

#include <map>

#include "index/table.h"
#include "kernel/records.h"

namespace torchvid {

struct KeptPicture {
  Picture picture;
  Colour colour;
};

// What one picture takes in an album.
int64_t picture_bytes(const PictureFormat& format);

// Several threads may call keep() at once, but not while another calls anything else.
class Album {
 public:
  explicit Album(int64_t capacity_bytes) : capacity_(capacity_bytes) {}

  // Copies the picture, unless there is no room for it.
  void keep(int64_t packet, const Picture& picture, const Colour& colour);
  // Null if it was not kept.
  const KeptPicture* find(int64_t packet) const;
  // Forgets the pictures, and keeps their memory for the next.
  void clear() { pictures_.clear(), used_ = 0; }

 private:
  const int64_t capacity_;
  // Under BriefLock.
  std::unique_ptr<uint8_t[]> memory_;  // allocated for the first picture
  int64_t used_ = 0;
  std::map<int64_t, KeptPicture> pictures_;  // by packet
};

}  // namespace torchvid
