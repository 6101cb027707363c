#include "plan/picture_cache.h"

#include <algorithm>
#include <utility>

#include "libav/libav.h"
#include "process.h"

namespace torchvid {
namespace {

// What the maps and the allocator take beside the pixels and the key, generously.
constexpr int64_t kBytesPerGroup = 4608, kBytesPerPicture = 256;

int64_t shrunk(int64_t side, int64_t shift) { return (side + (int64_t{1} << shift) - 1) >> shift; }

int64_t bytes_of(const PictureFormat& format) {
  const libav::PixelFormat& layout = libav::layout_of(libav::api().find_format(format.pixel_format.c_str()));
  const int64_t chroma = shrunk(format.width, layout.chroma_shift_x) * shrunk(format.height, layout.chroma_shift_y);
  const bool is_grey = layout.component_count < 3 && !format.is_rgb;
  return (format.width * format.height + (is_grey ? 0 : 2 * chroma)) * (format.depth > 8 ? 2 : 1);
}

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
  const int64_t picture_bytes = bytes_of(table.setup_at(entry).format);
  if (const BriefLock lock; true) {
    if (const auto found = groups_.find(key); found != groups_.end()) return {found->second};
    if (picture_bytes > capacity_ - held_bytes_) return {};
  }
  Numbers packets = shown_packets(table, entry);
  const int64_t count = packets.size(),
                charge = count * (picture_bytes + kBytesPerPicture) + kBytesPerGroup + key.size();
  if (const BriefLock lock; true) {
    if (!count || charge > capacity_ - held_bytes_ || !groups_.try_emplace(key).second) return {};
    held_bytes_ += charge;
  }
  return {nullptr, std::make_shared<Filling>(shared_from_this(), std::move(key), std::move(packets),
                                             count * picture_bytes, charge)};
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
      pixel_bytes_(pixel_bytes),
      charge_(charge) {}

Filling::~Filling() {
  if (!group_) return;
  group_ = nullptr;  // before its room can be taken
  const BriefLock lock;
  cache_->held_bytes_ -= charge_ - (is_condemned_ ? kBytesPerPicture + key_.size() : 0);
  if (!is_condemned_) cache_->groups_.erase(key_);
}

void Filling::keep(int64_t packet, const Picture& picture, const Colour& colour) {
  if (!std::ranges::binary_search(packets, packet) || group_->pictures.contains(packet)) return;
  if (!group_->memory) group_->memory.reset(new uint8_t[pixel_bytes_]);
  Picture copy = picture;
  int64_t used = used_;
  for (int plane = 0; plane < 3 && picture.planes[plane]; ++plane) {
    const int64_t pitch = shrunk(picture.width, plane ? picture.chroma_shift_x : 0) * (picture.depth > 8 ? 2 : 1);
    const int64_t rows = shrunk(picture.height, plane ? picture.chroma_shift_y : 0);
    if (pitch * rows > pixel_bytes_ - used) return;  // it is larger than its stream announced
    copy.planes[plane] = &group_->memory[used], copy.pitches[plane] = pitch;
    for (int64_t row = 0; row < rows; ++row, used += pitch) {
      std::copy_n(picture.planes[plane] + row * picture.pitches[plane], pitch, &group_->memory[used]);
    }
  }
  group_->pictures[packet] = {copy, colour}, used_ = used;
}

void Filling::publish() {
  const BriefLock lock;
  cache_->groups_.at(key_) = std::move(group_);
}

}  // namespace torchvid
