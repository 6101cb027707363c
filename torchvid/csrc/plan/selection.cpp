#include "plan/selection.h"

#include <algorithm>

#include "index/heads.h"
#include "index/images.h"
#include "plan/thinning.h"

namespace torchvid {
namespace {

// Checks a table that was built from an MP4's index against the packets' own headers: their order, their entries and
// their format.
class Witness {
 public:
  bool contradicts(const PacketFacts& facts, int64_t rank, bool is_entry) {
    if (facts.flags & kDamaged) return false;
    // Order counts wrap around, so they mean nothing before the first reference picture.
    if (!previous_ && facts.flags & kDroppable && !is_entry) return false;
    const bool is_misplaced = previous_ && (facts.order > previous_->first) != (rank > previous_->second);
    previous_ = {facts.order, rank};
    return is_misplaced || facts.flags & (kHidden | kIrregular | kNewFormat | kIpt) ||
           (is_entry && !(facts.flags & kAnyEntry));
  }

 private:
  std::optional<std::pair<int64_t, int64_t>> previous_;
};

class Selector {
 public:
  Selector(const Table& table, Inspector& inspector, Lookout& lookout, std::span<const int64_t> wanted, bool carries_on)
      : table_(table), inspector_(inspector), lookout_(lookout), wanted_(wanted), carries_on_(carries_on) {
    for (const int64_t packet : wanted) last_wanted_rank_ = std::max(last_wanted_rank_, table.ranks[packet]);
  }

  void take(const PacketStretch& stretch, std::span<const Bytes> packets) {
    // A hidden picture is a reference like any other, unless FFmpeg hides it for its lack of references.
    const bool hidden_may_fail = table_.is_irregular || has_parameter_sets(table_.stream.codec);
    const int64_t first_rank = table_.first_rank_from(stretch.entry);
    KeptPackets& kept = selection.stretches.emplace_back();
    Witness witness;
    std::vector<Candidate> candidates;
    for (int64_t number = stretch.first; const Bytes bytes : packets) {
      const int64_t offset = selection.payload.size(), rank = table_.ranks[number];
      PacketFacts facts = inspector_.inspect(bytes, selection.payload);
      auto [more_flags, frames] = lookout_.see(number - stretch.entry, bytes);
      facts.flags |= more_flags;
      if (is_spoilt_png(table_, bytes)) facts.flags |= kDamaged;
      if (frames.empty()) frames = inspector_.frames;
      // What is missing may be a reference of the frames that follow, even if this packet is none.
      const bool lacks_data = std::ranges::binary_search(table_.corrupt_packets, number) && number >= table_.entries[0];
      if (lacks_data) facts.flags = (facts.flags | kDamaged) & ~(kDroppable | kDroppableIfLeading);
      kept.is_suspect |= (facts.flags & kSuspect) != 0;
      if (number == stretch.first) kept.first = facts;
      if (table_.is_claimed && witness.contradicts(facts, rank, number == stretch.entry)) {
        throw Failure{Failure::kWrongTable};
      }
      const bool is_leading = rank != kNoPicture && rank < first_rank;
      if (is_leading && facts.flags & kDroppableIfLeading) facts.flags |= kDroppable;
      const RunPacket packet{.number = number,
                             .offset = offset,
                             .size = std::ssize(selection.payload) - offset,
                             .is_shown = rank != kNoPicture,
                             .may_fail = !lacks_data && (rank == kNoPicture ? hidden_may_fail : is_leading),
                             .is_droppable = facts.flags & kDroppable && number != stretch.entry};
      if (keeps(packet, rank, facts.flags, stretch.stop)) {
        // What a frame refers to is in doubt after damage, and where packets and pictures fail to pair up.
        if (facts.flags & kDamaged || table_.is_irregular) frames.clear();
        // A later request may want any later frame, and may feed any packet that this one only looks ahead to.
        const bool may_be_wanted = carries_on_ && (rank > last_wanted_rank_ || number >= stretch.stop);
        candidates.push_back({packet, std::move(frames), may_be_wanted || is_wanted(number)});
      } else {
        selection.payload.resize(offset);
      }
      ++number;
    }
    kept.packets = thin_out(std::move(candidates), carries_on_, selection.payload);
  }

  PacketChoice selection;
  std::optional<Failure> damage;  // of the first needed packet that has any

 private:
  bool is_wanted(int64_t packet) const { return std::ranges::binary_search(wanted_, packet); }

  // Judges a packet by itself. Of those that pass, thin_out drops the ones that only dropped frames refer to.
  bool keeps(const RunPacket& packet, int64_t rank, int64_t flags, int64_t stop) {
    const bool is_damaged = flags & (kDamaged | kLacksReference);
    if (packet.number < stop && (!packet.is_droppable || is_wanted(packet.number))) {
      if (is_damaged && !packet.may_fail && !damage) {
        damage = table_.damage(packet.number, flags & kDamaged ? "" : "a picture that it refers to is missing");
      }
      return true;
    }
    // Looking ahead stops at damage. If the decoder took the damaged packet now, a later request would start after it
    // and never raise.
    looks_ahead_ &= !is_damaged || packet.number < stop;
    return looks_ahead_ && !is_damaged && (!packet.is_droppable || rank > last_wanted_rank_);
  }

  const Table& table_;
  Inspector& inspector_;
  Lookout& lookout_;
  std::span<const int64_t> wanted_;
  int64_t last_wanted_rank_ = kNoPicture;
  const bool carries_on_;
  bool looks_ahead_ = carries_on_;
};

// Whether an entry describes its picture otherwise than the setup does.
bool differs(const PacketFacts& entry, const Setup& setup) {
  return entry.format_digest && entry.format_digest != setup.digest;
}

// Whether a keyframe before `entry` replaced the container's parameter sets. MP4 forbids relying on that, but joined
// files do, and nothing else shows it. Each keyframe's start is read once in a table's life.
bool follows_new_parameter_sets(const Access& access, const Table& table, int64_t entry) {
  constexpr int64_t kHeadSize = 512, kHeadsPerRead = 4096;
  if (!has_parameter_sets(table.stream.codec)) return false;
  const int64_t earlier = std::ranges::lower_bound(table.entries, entry) - table.entries.begin();
  const Setup& setup = table.setups[0];
  for (int64_t plain = table.plain_entries; plain < earlier; table.plain_entries = plain) {
    std::vector<Span> heads;
    for (const int64_t packet : std::span(table.entries).subspan(plain, std::min(earlier - plain, kHeadsPerRead))) {
      heads.push_back({table.store.spans[packet].offset, std::min(table.store.spans[packet].size, kHeadSize)});
    }
    for (const Pieces pieces = access.file.read(heads, access.abandoned); const Bytes head : pieces.each) {
      const Span& whole = table.store.spans[table.entries[plain++]];
      const auto read_whole = [&] { return access.read(whole.offset, whole.size); };
      const Head found = inspect_head(table.stream, setup.headers, head, read_whole);
      if (found.inspector->headers() != setup.headers || differs(found.facts, setup)) return true;
    }
  }
  return false;
}

bool needs_other_setup(const Access& access, const Table& table, std::span<const PacketStretch> stretches,
                       const PacketChoice& selection) {
  int64_t last_bare_entry = 0;
  for (size_t i = 0; i < stretches.size(); ++i) {
    const PacketFacts& first = selection.stretches[i].first;
    if (stretches[i].first != stretches[i].entry) continue;
    if (differs(first, table.setups[0])) return true;
    if (!(first.flags & kOwnHeaders)) last_bare_entry = stretches[i].entry;
  }
  return follows_new_parameter_sets(access, table, last_bare_entry);
}

}  // namespace

PacketChoice select_packets(const Access& access, const Table& table, std::span<const PacketStretch> stretches,
                            std::span<const int64_t> wanted, Bytes headers, Continuation* onward) {
  std::vector<Range> ranges;
  for (const PacketStretch& each : stretches) {
    ranges.push_back({each.first, std::max(each.first, std::min(each.lookahead_stop, table.intact_packets))});
  }
  const Pieces packets = table.store.read(access, ranges, table.limits);
  const auto inspector = make_inspector(table.stream.codec, table.stream.length_size, headers);
  std::optional<Lookout> own;
  Lookout& lookout = onward ? onward->lookout : own.emplace(table.stream, headers, false);
  Selector selector(table, *inspector, lookout, wanted, onward != nullptr);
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
  if (selector.damage) throw *selector.damage;
  selector.selection.headers = inspector->headers();
  return std::move(selector.selection);
}

}  // namespace torchvid
