// Decoded pictures in host memory, with an album for each group of pictures. It takes whole groups until it is full,
// and then keeps what it has: under shuffling, evicting gains nothing.
#pragma once

#include <unordered_map>

#include "index/opening.h"
#include "plan/album.h"

namespace torchvid {

// The packets that show the frames which decode from `entry`, in ascending order.
Numbers shown_packets(const Table& table, int64_t entry);

class Filling;

// Any thread may call it.
class PictureCache : public std::enable_shared_from_this<PictureCache> {
 public:
  explicit PictureCache(int64_t capacity) : capacity_(capacity) {}

  // At most one of the two is set. With neither, the group is to be decoded as if there were no cache.
  struct Found {
    std::shared_ptr<const Album> kept;
    std::shared_ptr<Filling> filling;
  };
  Found find(const Video& video, int64_t entry);

  // With what has been set aside for the groups that are being decoded.
  int64_t held_bytes() const;

  // Whether it was asked for a source without an identity. It keeps none, since it could not notice a change.
  std::atomic<bool> has_met_nameless = false;

 private:
  friend class Filling;

  const int64_t capacity_;
  // Under BriefLock. A group is null while it is being decoded, and for good if it is damaged.
  std::unordered_map<std::string, std::shared_ptr<const Album>> groups_;
  int64_t held_bytes_ = 0;
};

// The room that has been set aside for one group. It is given back unless the group is published.
class Filling {
 public:
  Filling(std::shared_ptr<PictureCache> cache, std::string key, Numbers packets, int64_t pixel_bytes, int64_t charge);
  ~Filling();

  // Copies the picture, if it is one of the group's.
  void keep(int64_t packet, const Picture& picture, const Colour& colour);
  // Once the whole run has decoded without damage.
  void publish();
  // Marks the group as damaged, so that no later request tries to cache it.
  void condemn() { is_condemned_ = true; }

  const Numbers packets;  // those that show the group's frames, in ascending order

 private:
  const std::shared_ptr<PictureCache> cache_;
  const std::string key_;
  int64_t charge_;
  std::shared_ptr<Album> group_;
  bool is_condemned_ = false;
};

}  // namespace torchvid
