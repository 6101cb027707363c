#include "index/table.h"

#include <algorithm>
#include <utility>

#include "process.h"
#include "storage/errands.h"
#include "storage/sequence.h"

namespace torchvid {
namespace {

// Reading through this much sound between two packets costs less than another request.
constexpr int64_t kMaxGap = 128 << 10;

}  // namespace

Stream Stream::of(Codec codec, size_t length_size) {
  const char* name = kCodecNames[static_cast<int>(codec)];
  return {codec, name, codec == Codec::kAv1 ? "libdav1d" : name, length_size};
}

void check_expansion(int64_t packet_bytes, int64_t file_size, const Limits& limits) {
  if (packet_bytes <= limits.expansion * std::max<int64_t>(file_size, 1 << 20)) return;
  throw Failure{Failure::kOverLimit,
                "its packets hold over " + std::to_string(limits.expansion) + " times the bytes of the file itself"};
}

void check_frame_count(int64_t count, const Limits& limits) {
  if (count > limits.frames) refuse_frame_count(limits);
}

void refuse_frame_count(const Limits& limits) {
  throw Failure{Failure::kOverLimit, "it has over " + with_commas(limits.frames) + " frames, which is the limit"};
}

Pieces Store::read(const Access& access, std::span<const Range> ranges, const Limits& limits) const {
  if (scattered.held) {
    Errand errand{Errand::kDemux, {access.file.reader(access.abandoned), scattered}};
    for (const Range& range : ranges) errand.numbers.insert(errand.numbers.end(), {range.first, range.stop});
    return of_this_process<Errands>().ask<Pieces>(std::move(errand), access.abandoned);
  }
  std::vector<Span> extents;
  std::vector<std::pair<size_t, Span>> places;  // of each packet: an extent, and a span of that
  int64_t total = 0;
  for (const Range& range : ranges) {
    for (int64_t packet = range.first; packet < range.stop; ++packet) {
      const Span& span = spans.at(packet);
      const int64_t gap = packet == range.first ? -1 : span.offset - extents.back().offset - extents.back().size;
      if (gap < 0 || gap > kMaxGap) extents.push_back({span.offset, 0});
      places.push_back({extents.size() - 1, {span.offset - extents.back().offset, span.size}});
      const int64_t size = span.offset + span.size - extents.back().offset;
      total += size - std::exchange(extents.back().size, size);
    }
  }
  check_expansion(total, access.file.size, limits);
  const Pieces whole = access.file.read(extents, access.abandoned);
  Pieces packets{.owner = whole.owner};
  for (const auto& [extent, span] : places) packets.each.push_back(whole.each[extent].subspan(span.offset, span.size));
  return packets;
}

void Store::for_each_packet(const Access& access, int64_t count, const Limits& limits,
                            const std::function<void(int64_t, Bytes)>& visit) const {
  const int64_t per_read = scattered.held ? 1024 : 256;  // each read of scattered packets opens a demuxer
  for (int64_t first = 0; first < count; first += per_read) {
    const Range range{first, std::min(first + per_read, count)};
    const Pieces packets = read(access, {&range, 1}, limits);
    for (int64_t number = first; const Bytes packet : packets.each) visit(number++, packet);
  }
}

std::string Store::name_of_image(int64_t frame) const {
  if (!images) return "the image";
  const std::string name = images->name(frame);
  return "frame " + std::to_string(frame) + (name.empty() ? "" : " (" + name + ")");
}

int64_t Table::entry_for(int64_t packet) const {
  const auto entry = std::max(std::ranges::upper_bound(entries, packet), entries.begin() + 1) - 1;
  // A picture that is shown before its entry may refer to the group before.
  return entry > entries.begin() && ranks[packet] < ranks[*entry] ? entry[-1] : *entry;
}

int64_t Table::stop_after(int64_t packet) const {
  // A packet without a picture may hold the second field of the one before. In MPEG-4 it is a placeholder instead, and
  // must not be fed, since FFmpeg would label the wanted picture with the placeholder's number.
  const bool may_be_half = is_irregular && stream.codec != Codec::kMpeg4 && packet + 1 < packet_count();
  return may_be_half && ranks[packet + 1] == kNoPicture ? packet + 2 : packet + 1;
}

const Setup& Table::setup_at(int64_t packet) const {
  return std::ranges::upper_bound(setups, packet, {}, &Setup::first_packet)[-1];
}

int64_t Table::first_rank_from(int64_t entry) const {
  return entry == entries[0] ? std::min(ranks[entry], ranks[packet_of_frame[0]]) : ranks[entry];
}

std::array<int64_t, 2> Table::cropped_size() const {
  const PictureFormat& first = setups[0].format;
  return {first.height - crop.top - crop.bottom, first.width - crop.left - crop.right};
}

Failure Table::damage(int64_t packet, std::string evidence) const {
  if (store.image_kind) return {Failure::kDamaged, store.name_of_image(packet) + " is damaged (" + evidence + ")"};
  const bool lacks_data = std::ranges::binary_search(corrupt_packets, packet);
  const bool is_cut = lacks_data && packet == packet_count() - 1;
  if (lacks_data || evidence.empty()) {
    evidence = is_cut ? "the file is cut short in it" : lacks_data ? "data is missing there" : "it is malformed";
  }
  const auto frame = std::ranges::find(packet_of_frame, packet);
  const std::string where = frame == packet_of_frame.end() ? "packet " + std::to_string(packet)
                                                           : "frame " + std::to_string(frame - packet_of_frame.begin());
  return {is_cut ? Failure::kTruncated : Failure::kDamaged,
          where + " is damaged (" + evidence + "), which spoils the frames that depend on it"};
}

}  // namespace torchvid
