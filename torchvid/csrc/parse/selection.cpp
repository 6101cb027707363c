#include "parse/selection.h"

#include <algorithm>
#include <stdexcept>

namespace torchvid {
namespace {

int64_t rank_of(const SelectionRules& rules, int64_t packet) {
  if (static_cast<size_t>(packet) >= rules.ranks.size()) throw std::out_of_range("no such packet");
  return rules.ranks[packet];
}

Bytes bytes_of(const Stretch& stretch, const Span& span) {
  return packet_at(stretch.data, span.offset - stretch.data_offset, span.size);
}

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
  Selector(Inspector& inspector, std::span<const int64_t> wanted, const SelectionRules& rules)
      : inspector_(inspector), wanted_(wanted), rules_(rules) {
    for (const int64_t packet : wanted) last_wanted_rank_ = std::max(last_wanted_rank_, rank_of(rules, packet));
  }

  void take(const Stretch& stretch) {
    selection.starts.push_back(selection.packets.size());
    selection.start_flags.push_back(0);
    Witness witness;
    for (int64_t number = stretch.first; const Span& span : stretch.spans) {
      const int64_t offset = selection.payload.size(), rank = rank_of(rules_, number);
      PacketFacts facts = inspector_.inspect(bytes_of(stretch, span), selection.payload);
      if (std::ranges::binary_search(rules_.corrupt, number)) facts.flags |= kDamaged;
      if (number == stretch.first) selection.start_flags.back() = facts.flags;
      selection.contradicts_table |= rules_.is_claimed && witness.contradicts(facts, rank, number == stretch.entry);
      const bool is_leading = rank != kNoPicture && rank < stretch.first_rank;
      if (is_leading && facts.flags & kDroppableIfLeading) facts.flags |= kDroppable;
      const RunPacket packet{.number = number,
                             .offset = offset,
                             .size = std::ssize(selection.payload) - offset,
                             .is_shown = rank != kNoPicture,
                             .may_fail = rank == kNoPicture ? rules_.hidden_may_fail : is_leading,
                             .is_droppable = facts.flags & kDroppable && number != stretch.entry};
      keeps(packet, rank, facts.flags & kDamaged, stretch.stop) ? selection.packets.push_back(packet)
                                                                : selection.payload.resize(offset);
      ++number;
    }
  }

  Selection selection;

 private:
  bool keeps(const RunPacket& packet, int64_t rank, bool is_damaged, int64_t stop) {
    if (packet.number < stop && (!packet.is_droppable || std::ranges::binary_search(wanted_, packet.number))) {
      if (is_damaged && !packet.may_fail && !selection.damaged) selection.damaged = packet.number;
      return true;
    }
    // No later request would check a packet that this one's decoder had taken.
    looks_ahead_ &= !is_damaged || packet.number < stop;
    return looks_ahead_ && !is_damaged && (!packet.is_droppable || rank > last_wanted_rank_);
  }

  Inspector& inspector_;
  std::span<const int64_t> wanted_;
  const SelectionRules& rules_;
  int64_t last_wanted_rank_ = kNoPicture;
  bool looks_ahead_ = rules_.carries_on;
};

}  // namespace

Bytes packet_at(Bytes data, int64_t offset, int64_t size) {
  if (offset < 0 || size < 0 || size > std::ssize(data) - offset) throw std::out_of_range("a packet is out of bounds");
  return data.subspan(offset, size);
}

Selection select_packets(Inspector& inspector, std::span<const Stretch> stretches, std::span<const int64_t> wanted,
                         const SelectionRules& rules) {
  size_t bytes = 0;
  for (const Stretch& stretch : stretches) {
    for (const Span& span : stretch.spans) bytes += bytes_of(stretch, span).size();
  }
  Selector selector(inspector, wanted, rules);
  selector.selection.payload.reserve(bytes);
  for (const Stretch& stretch : stretches) selector.take(stretch);
  return std::move(selector.selection);
}

}  // namespace torchvid
