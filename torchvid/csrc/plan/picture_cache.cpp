#include "plan/picture_cache.h"

#include <algorithm>
#include <utility>

#include "process.h"

namespace torchvid {
namespace {

// What the maps and the allocator take beside the pixels and the key, generously.
constexpr int64_t kBytesPerGroup = 4608, kBytesPerPicture = 256;

}  // namespace

// A picture that is shown before its entry belongs to the group before, so a group reaches a little into the next.
Numbers shown_packets(const Table& table, int64_t entry) {
  const auto next = std::ranges::upper_bound(table.entries, entry);
  const int64_t stop = table.entries.end() - next > 1 ? next[1] : table.packet_count();
  Numbers packets;
  for (int64_t packet = entry; packet < stop; ++packet) {
    if (table.ranks[packet] >= table.first_rank_from(entry) && table.entry_for(packet) == entry)
      packets.push_back(packet);
  }
  return packets;
}

PictureCache::Found PictureCache::find(const Video& video, int64_t entry) {
  const Table& table = *video.table;
  if (!video.file || video.file->identity.empty()) return has_met_nameless = true, Found();
  // A table that has been learnt from the packets may number them otherwise.
  std::string key = std::to_string(entry) + (table.is_claimed ? ":" : "!") + std::to_string(table.claims.stream_index) +
                    ":" + video.file->identity;
  const int64_t bytes_each = picture_bytes(table.setup_at(entry).format);
  if (const BriefLock lock; true) {
    if (const auto found = groups_.find(key); found != groups_.end()) return {found->second};
    if (bytes_each > capacity_ - held_bytes_) return {};
  }
  Numbers packets = shown_packets(table, entry);
  const int64_t count = packets.size(), charge = count * (bytes_each + kBytesPerPicture) + kBytesPerGroup + key.size();
  if (const BriefLock lock; true) {
    if (!count || charge > capacity_ - held_bytes_ || !groups_.try_emplace(key).second) return {};
    held_bytes_ += charge;
  }
  return {nullptr, std::make_shared<Filling>(shared_from_this(), std::move(key), std::move(packets), count * bytes_each,
                                             charge)};
}

int64_t PictureCache::held_bytes() const {
  const BriefLock lock;
  return held_bytes_;
}

Filling::Filling(std::shared_ptr<PictureCache> cache, std::string key, Numbers packets, int64_t pixel_bytes,
                 int64_t charge)
    : packets(std::move(packets)),
      cache_(std::move(cache)),
      key_(std::move(key)),
      charge_(charge),
      group_(std::make_shared<Album>(pixel_bytes)) {}

Filling::~Filling() {
  if (!group_) return;
  group_ = nullptr;  // before its room can be taken
  const BriefLock lock;
  cache_->held_bytes_ -= charge_ - (is_condemned_ ? kBytesPerPicture + key_.size() : 0);
  if (!is_condemned_) cache_->groups_.erase(key_);
}

void Filling::keep(int64_t packet, const Picture& picture, const Colour& colour) {
  if (std::ranges::binary_search(packets, packet)) group_->keep(packet, picture, colour);
}

void Filling::publish() {
  const BriefLock lock;
  cache_->groups_.at(key_) = std::move(group_);
}

}  // namespace torchvid
