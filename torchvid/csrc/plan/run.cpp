#include "plan/run.h"

#include <algorithm>
#include <utility>

#include "parse/av1_obus.h"

namespace torchvid {
namespace {

// What a write costs, and the least work that is worth a part of its own. The unit is the decoding of one picture.
constexpr double kWriteCost = 0.3, kMinSharedCost = 12;

}  // namespace

int64_t Run::pictures_in(const RunPacket& packet) const {
  if (table->stream.codec != Codec::kAv1) return 1;
  int64_t count = 0;
  for_each_obu(bytes_of(packet), [&](const Obu& obu) {
    const bool shows_earlier_frame = !obu.body.empty() && obu.body[0] >> 7;
    count += obu.type == Obu::kFrame || (obu.type == Obu::kFrameHeader && !shows_earlier_frame);
  });
  return count;
}

int64_t Run::pictures_in(std::span<const RunPacket> some) const {
  int64_t count = 0;
  for (const RunPacket& packet : some) count += pictures_in(packet);
  return count;
}

Target Run::in_colour(Target target, const Colour& colour) const {
  PictureFormat format = setup->format;
  if (std::exchange(format.colour, colour) == colour) return target;
  const auto [made, is_new] = other_views.try_emplace({target.view, colour}, recoloured(*target.view, format, look));
  return {&made->second, target.address};
}

void drop_filling(Run& run) {
  run.filling = nullptr;
  std::erase_if(run.packets, [&, stop = run.table->stop_after(run.writes.back().packet)](const RunPacket& packet) {
    return packet.number >= stop ||
           (packet.is_droppable && !std::ranges::binary_search(run.writes, packet.number, {}, &Write::packet));
  });
}

std::vector<Run> split(Run run, int64_t count) {
  const std::vector<RunPacket>& packets = run.packets;
  std::vector<Run> parts;
  if (count > 1 && !run.continuation && packets.size() + kWriteCost * run.writes.size() > kMinSharedCost) {
    // Before each packet: the writes, the cost of what every part must decode, and the cost of what only one need.
    std::vector<size_t> writes{0};
    std::vector<double> common{0}, own{0};
    for (const RunPacket& packet : packets) {
      const size_t through =
          std::ranges::upper_bound(run.writes, packet.number, {}, &Write::packet) - run.writes.begin();
      own.push_back(own.back() + packet.is_droppable + kWriteCost * (through - writes.back()));
      common.push_back(common.back() + !packet.is_droppable), writes.push_back(through);
    }
    // Parts are cut from the end backwards, each as long as fits the budget. A later part has more references to decode
    // first, so it gets fewer writes.
    const double budget = common.back() + std::max(own.back() / count, kMinSharedCost);
    for (size_t stop = packets.size(), start; writes[stop] > 0; stop = start) {
      stop = std::ranges::lower_bound(writes, writes[stop]) - writes.begin();
      start = std::ranges::lower_bound(own, own[stop] - (budget - common[stop])) - own.begin();
      start = std::ssize(parts) == count - 1 ? 0 : std::min(start, stop - 1);
      Run& part = parts.emplace_back(run);
      part.writes.assign(run.writes.begin() + writes[start], run.writes.begin() + writes[stop]);
      part.packets.resize(stop);
      std::erase_if(part.packets,
                    [&](const RunPacket& p) { return p.is_droppable && p.number < packets[start].number; });
    }
  }
  if (parts.size() < 2) parts.clear(), parts.push_back(std::move(run));
  return parts;
}

}  // namespace torchvid
