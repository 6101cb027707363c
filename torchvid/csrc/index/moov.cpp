#include "index/moov.h"

#include <algorithm>
#include <string_view>

#include "index/formats.h"
#include "parse/mp4.h"

namespace torchvid {

Bytes Windows::at(int64_t offset, int64_t size) {
  constexpr int64_t kSmallestRead = 16 << 10;  // holds the whole index of most short clips
  const int64_t start = std::min(offset, access.file.size), room = access.file.size - start;
  size = std::min(size, room);
  for (const auto& [from, window] : windows_) {
    const Bytes bytes = window.each[0];
    if (start >= from && start + size <= from + std::ssize(bytes)) return bytes.subspan(start - from, size);
  }
  const int64_t ample = std::min(std::max(size + 2 * kFirstPacketHead, kSmallestRead), room);
  return windows_.emplace_back(start, access.read(start, ample)).second.each[0].first(size);
}

Bytes read_moov(Windows& file) {
  constexpr std::string_view kFirstBoxes[] = {"ftyp", "moov", "mdat", "free", "skip", "wide"};
  constexpr int64_t kMaxBoxes = 64, kMaxMoovSize = 512 << 20, kLongestHeader = 16;
  const int64_t file_size = file.access.file.size;
  if (file_size < 8 || !std::ranges::count(kFirstBoxes, as_text(file.at(0, 8).last(4)))) return {};
  bool has_items = false;  // which is how AVIF and HEIC hold photos
  for (int64_t offset = 0, boxes = 0; boxes < kMaxBoxes; ++boxes) {
    if (offset == file_size && has_items) refuse_still_image();
    if (offset + kLongestHeader > file_size) {
      throw Failure{Failure::kTruncated, "the file ends before its index (the moov box); download it again"};
    }
    ByteReader header(file.at(offset, kLongestHeader));
    const uint64_t stated = header.big_endian(4);
    const std::string_view name = as_text(header.take(4));
    const int64_t body = offset + (stated == 1 ? kLongestHeader : 8);
    const uint64_t size = stated == 1 ? header.big_endian(8) : stated ? stated : file_size - offset;
    offset += std::min<uint64_t>(size, file_size + 1);
    if (offset < body || !is_box_name(name)) return {};
    has_items |= name == "meta";
    if (name == "moov") return offset > file_size || size > kMaxMoovSize ? Bytes() : file.at(body, offset - body);
  }
  return {};
}

}  // namespace torchvid
