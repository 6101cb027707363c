#include "plan/selection.h"

#include <algorithm>

namespace torchvid {
namespace {

// Compares what a stretch's packets say of themselves with what the container claimed.
class Witness {
 public:
  bool contradicts(const PacketFacts& facts, int64_t rank, bool is_entry) {
    if (facts.flags & kDamaged) return false;
    // Order counts wrap around, so they mean nothing before the first reference picture.
    if (!previous_ && facts.flags & kDroppable && !is_entry) return false;
    const bool is_misplaced = previous_ && (facts.order > previous_->first) != (rank > previous_->second);
    previous_ = {facts.order, rank};
    return is_misplaced || facts.flags & (kHidden | kIrregular | kNewFormat) ||
           (is_entry && !(facts.flags & kAnyEntry));
  }

 private:
  std::optional<std::pair<int64_t, int64_t>> previous_;
};

class Selector {
 public:
  Selector(const Table& table, Inspector& inspector, std::span<const int64_t> wanted, bool carries_on)
      : table_(table), inspector_(inspector), wanted_(wanted), looks_ahead_(carries_on) {
    for (const int64_t packet : wanted) last_wanted_rank_ = std::max(last_wanted_rank_, table.ranks[packet]);
  }

  void take(const Stretch& stretch, std::span<const Bytes> packets) {
    // A hidden picture is a reference like any other, unless FFmpeg hides it for its lack of references.
    const bool hidden_may_fail = table_.is_irregular || has_parameter_sets(table_.stream.codec);
    const int64_t first_rank = table_.first_rank_from(stretch.entry);
    KeptPackets& kept = selection.stretches.emplace_back();
    Witness witness;
    for (int64_t number = stretch.first; const Bytes bytes : packets) {
      const int64_t offset = selection.payload.size(), rank = table_.ranks[number];
      PacketFacts facts = inspector_.inspect(bytes, selection.payload);
      if (std::ranges::binary_search(table_.corrupt_packets, number)) facts.flags |= kDamaged;
      if (number == stretch.first) kept.first_flags = facts.flags;
      if (table_.is_claimed && witness.contradicts(facts, rank, number == stretch.entry)) {
        throw Failure{Failure::kWrongTable};
      }
      const bool is_leading = rank != kNoPicture && rank < first_rank;
      if (is_leading && facts.flags & kDroppableIfLeading) facts.flags |= kDroppable;
      const RunPacket packet{.number = number,
                             .offset = offset,
                             .size = std::ssize(selection.payload) - offset,
                             .is_shown = rank != kNoPicture,
                             .may_fail = rank == kNoPicture ? hidden_may_fail : is_leading,
                             .is_droppable = facts.flags & kDroppable && number != stretch.entry};
      keeps(packet, rank, facts.flags & kDamaged, stretch.stop) ? kept.packets.push_back(packet)
                                                                : selection.payload.resize(offset);
      ++number;
    }
  }

  PacketChoice selection;
  std::optional<int64_t> damaged;  // the first needed packet that is malformed

 private:
  bool keeps(const RunPacket& packet, int64_t rank, bool is_damaged, int64_t stop) {
    if (packet.number < stop && (!packet.is_droppable || std::ranges::binary_search(wanted_, packet.number))) {
      if (is_damaged && !packet.may_fail && !damaged) damaged = packet.number;
      return true;
    }
    // No later request would check a packet that this one's decoder had taken.
    looks_ahead_ &= !is_damaged || packet.number < stop;
    return looks_ahead_ && !is_damaged && (!packet.is_droppable || rank > last_wanted_rank_);
  }

  const Table& table_;
  Inspector& inspector_;
  std::span<const int64_t> wanted_;
  int64_t last_wanted_rank_ = kNoPicture;
  bool looks_ahead_;
};

// Whether a keyframe before `entry` replaced the container's parameter sets.
// MP4 forbids relying on that, but joined files do. Looking costs a read for each keyframe, so it is bounded.
bool follows_new_parameter_sets(const Access& access, const Table& table, int64_t entry) {
  constexpr size_t kMaxEntries = 256;
  constexpr int64_t kHeadSize = 384;  // enough for the parameter sets, and too little for x264's version message
  if (!has_parameter_sets(table.stream.codec) || access.file.is_remote || table.entries.size() > kMaxEntries)
    return false;
  std::vector<Span> heads;
  int64_t plain = table.plain_entries;
  for (; plain < std::ssize(table.entries) && table.entries[plain] < entry; ++plain) {
    const Span& span = table.store.spans[table.entries[plain]];
    heads.push_back({span.offset, std::min(span.size, kHeadSize)});
  }
  if (heads.empty()) return false;
  const Buffer& headers = table.setups[0].headers;
  const auto inspector = make_inspector(table.stream.codec, table.stream.length_size, headers);
  Buffer payload;
  for (const Pieces pieces = access.file.read(heads, access.abandoned); const Bytes head : pieces.each) {
    inspector->inspect(head, payload);
    if (inspector->headers() != headers) return true;
  }
  table.plain_entries = plain;
  return false;
}

bool needs_other_setup(const Access& access, const Table& table, std::span<const Stretch> stretches,
                       const PacketChoice& selection) {
  int64_t last_bare_entry = 0;
  for (size_t i = 0; i < stretches.size(); ++i) {
    const int64_t flags = selection.stretches[i].first_flags, digest = flags >> kDigestShift;
    if (stretches[i].first != stretches[i].entry) continue;
    if (digest && digest != table.setups[0].digest) return true;
    if (!(flags & kOwnHeaders)) last_bare_entry = stretches[i].entry;
  }
  return follows_new_parameter_sets(access, table, last_bare_entry);
}

}  // namespace

PacketChoice select_packets(const Access& access, const Table& table, std::span<const Stretch> stretches,
                            std::span<const int64_t> wanted, Bytes headers, bool carries_on) {
  std::vector<Range> ranges;
  for (const Stretch& each : stretches) {
    ranges.push_back({each.first, std::max(each.first, std::min(each.lookahead_stop, table.intact_packets))});
  }
  const Pieces packets = table.store.read(access, ranges, table.limits);
  const auto inspector = make_inspector(table.stream.codec, table.stream.length_size, headers);
  Selector selector(table, *inspector, wanted, carries_on);
  size_t bytes = 0;
  for (const Bytes packet : packets.each) bytes += packet.size();
  selector.selection.payload.reserve(bytes);
  std::span<const Bytes> rest = packets.each;
  for (size_t i = 0; i < stretches.size(); ++i) {
    const size_t count = ranges[i].stop - ranges[i].first;
    if (count > rest.size()) throw std::logic_error("the store gave too few packets");
    selector.take(stretches[i], rest.first(count));
    rest = rest.subspan(count);
  }
  if (table.is_claimed && needs_other_setup(access, table, stretches, selector.selection)) {
    throw Failure{Failure::kWrongTable};
  }
  if (selector.damaged) throw table.damage(*selector.damaged, "it is malformed");
  selector.selection.headers = inspector->headers();
  return std::move(selector.selection);
}

}  // namespace torchvid
