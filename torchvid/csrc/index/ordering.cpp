#include "index/ordering.h"

#include <set>
#include <utility>

namespace torchvid {
namespace {

using Mask = std::vector<bool>;  // with an entry for each packet

template <typename Keep>
Numbers packets_where(const Survey& survey, Keep keep) {
  Numbers kept;
  for (int64_t packet = 0; packet < survey.size(); ++packet) {
    if (keep(packet)) kept.push_back(packet);
  }
  return kept;
}

template <typename Keep>
Numbers filtered(Numbers packets, Keep keep) {
  std::erase_if(packets, std::not_fn(keep));
  return packets;
}

Numbers picked(const Numbers& packets, Numbers positions) {
  for (int64_t& position : positions) position = packets[position];
  return positions;
}

// The packets from each damaged one up to the next intact entry.
template <typename IsDamaged>
Mask spoilt(const Mask& is_entry, IsDamaged is_damaged) {
  Mask is_spoilt(is_entry.size());
  for (size_t packet = 0; packet < is_entry.size(); ++packet) {
    is_spoilt[packet] = is_damaged(packet) || (packet > 0 && !is_entry[packet] && is_spoilt[packet - 1]);
  }
  return is_spoilt;
}

// Whether an edit or a second recording takes the picture at this position back in time.
bool is_splice(const Survey& survey, const Numbers& pictures, size_t position) {
  if (position == 0 || !(survey.flags(pictures[position]) & kAnyEntry)) return false;
  const int64_t ticks = survey.marks[pictures[position]].ticks;
  return ticks != kNoTicks && ticks <= survey.marks[pictures[position - 1]].ticks;
}

// The intact pictures in the order of their counts, which start afresh at a splice and after damage.
std::optional<Numbers> sort_by_count(const Survey& survey, const Numbers& all, const Mask& is_spoilt) {
  Numbers pictures;
  std::vector<bool> follows_damage;
  for (size_t at = 0; at < all.size(); ++at) {
    if (!is_spoilt[all[at]]) pictures.push_back(all[at]), follows_damage.push_back(at > 0 && is_spoilt[all[at - 1]]);
  }
  const auto count_of = [&](int64_t packet) { return survey.facts[packet].order; };
  if (std::ranges::adjacent_find(pictures, std::greater_equal(), count_of) == pictures.end()) return pictures;
  std::set<int64_t> digests;
  std::vector<std::pair<size_t, int64_t>> keys;  // where the picture's piece of the stream starts, and its count
  for (size_t at = 0, start = 0; at < pictures.size(); ++at) {
    const int64_t packet = pictures[at];
    if (survey.flags(packet) & kAnyEntry) digests.insert(survey.facts[packet].format_digest);
    if (follows_damage[at] || is_splice(survey, pictures, at)) start = at;
    const bool leads = count_of(packet) < count_of(pictures[start]) && !survey.marks[packet].is_cut;
    if (leads && is_splice(survey, pictures, start)) return std::nullopt;
    keys.emplace_back(start, count_of(packet));
  }
  // FFmpeg may drop the picture that waits when the format changes.
  if (digests.size() > 1 && !has_parameter_sets(survey.stream.codec)) return std::nullopt;
  const auto key_at = [&](int64_t at) { return keys[at]; };
  const Numbers positions = sorted_positions(keys.size(), key_at);
  if (std::ranges::adjacent_find(positions, {}, key_at) != positions.end()) return std::nullopt;
  return picked(pictures, positions);
}

// All the pictures, if timestamps put the intact ones in the order of `shown`.
std::optional<Numbers> sort_by_time(const Survey& survey, const Numbers& shown, const Numbers& spoilt) {
  Numbers pictures = shown;
  pictures.insert(pictures.end(), spoilt.begin(), spoilt.end());
  std::ranges::sort(pictures);
  std::vector<std::pair<int64_t, int64_t>> keys;
  for (int64_t at = 0, splices = 0; at < std::ssize(pictures); ++at) {
    keys.emplace_back(splices += is_splice(survey, pictures, at), survey.marks[pictures[at]].ticks);
    if (keys.back().second == kNoTicks) return std::nullopt;
  }
  const Numbers by_time = picked(pictures, sorted_positions(keys.size(), [&](int64_t at) { return keys[at]; }));
  const auto is_intact = [&](int64_t packet) { return !std::ranges::binary_search(spoilt, packet); };
  return filtered(by_time, is_intact) == shown ? std::optional(by_time) : std::nullopt;
}

// For a stream that was cut or joined late. Decodes the first `stop` packets to check that FFmpeg shows nothing before
// `first`, and returns the pictures from there on. Nothing if FFmpeg disagrees.
std::optional<Numbers> after_lead_in(const Numbers& shown, int64_t first, int64_t stop, const Trial& trial) {
  const Numbers rest(std::ranges::find(shown, first), shown.end());
  Numbers decoded;
  for (const Outcome& outcome : trial(stop)) {
    if (!outcome.failed) decoded.push_back(outcome.packet);
  }
  return decoded == filtered(rest, [&](int64_t packet) { return packet < stop; }) ? std::optional(rest) : std::nullopt;
}

// Inserts the spoilt packets into `shown` by decoding order, since their true places are unknown, and marks them as
// doubtful. So are the pictures just before, which reordering could have put after a spoilt one.
void set_aside(Ordering& ordering, const Numbers& spoilt) {
  const Numbers intact = std::move(ordering.shown);
  const int64_t held_back = std::min(longest_move(intact), kLongestReordering);
  Numbers ascending = intact;
  std::ranges::sort(ascending);
  Numbers& shown = ordering.shown = {};
  int64_t copied = 0;
  for (const int64_t packet : spoilt) {
    const int64_t place = std::ranges::lower_bound(ascending, packet) - ascending.begin();
    if (place > copied || ordering.doubtful.empty()) {
      shown.insert(shown.end(), intact.begin() + std::exchange(copied, place), intact.begin() + place);
      ordering.doubtful.push_back({std::max<int64_t>(std::ssize(shown) - held_back, 0), 0});
    }
    shown.push_back(packet);
    ordering.doubtful.back().stop = shown.size();
  }
  shown.insert(shown.end(), intact.begin() + copied, intact.end());
}

// The order that the headers give, provided that each packet from the first entry on is sure to show what they say.
std::optional<Ordering> from_bitstream(const Survey& survey, int64_t leading_packets, const Trial& trial) {
  const auto has = [&](int64_t flag) {
    return [&, flag](int64_t packet) { return (survey.flags(packet) & flag) != 0; };
  };
  Mask is_entry(survey.size());
  for (int64_t packet = 0; packet < survey.size(); ++packet) is_entry[packet] = has(kAnyEntry)(packet);
  if (has(kDamaged)(0) && survey.marks[0].is_key) is_entry[0] = true;  // a lost keyframe, and not a late start
  const Numbers entries = packets_where(survey, [&](int64_t packet) { return bool(is_entry[packet]); });
  if (entries.empty()) return std::nullopt;
  const Numbers usable = packets_where(survey, [&](int64_t packet) { return packet >= entries[0]; });
  const Numbers pictures = filtered(usable, std::not_fn(has(kHidden)));
  if (pictures.empty() || std::ranges::any_of(usable, has(kIrregular))) return std::nullopt;
  const Mask is_spoilt = spoilt(is_entry, has(kDamaged));
  auto shown = sort_by_count(survey, pictures, is_spoilt);
  if (shown && !is_spoilt[pictures[0]] && (entries[0] > 0 || shown->front() != pictures[0])) {
    shown = after_lead_in(*shown, pictures[0], pictures[0] + leading_packets, trial);
  }
  if (!shown) return std::nullopt;
  Ordering ordering{std::move(*shown), entries};
  const Numbers lost = filtered(pictures, [&](int64_t packet) { return is_spoilt[packet]; });
  if (lost.empty()) return ordering;
  // Damage upsets the order counts, so only timestamps can keep the spoilt pictures in their places.
  if (auto by_time = sort_by_time(survey, ordering.shown, lost)) return Ordering{std::move(*by_time), entries};
  set_aside(ordering, lost);
  return ordering;
}

Ordering from_outcomes(const Survey& survey, const std::vector<Outcome>& outcomes) {
  const Codec codec = survey.stream.codec;
  Numbers shown;
  Mask is_entry(survey.size()), has_failed(survey.size());
  for (const auto& [packet, is_keyframe, failed] : outcomes) {
    // Failures before the first picture are only a late start, unless they begin with a keyframe.
    const bool has_begun = !shown.empty() || (outcomes[0].packet == 0 && survey.marks[0].is_key);
    if (failed && has_begun) has_failed[packet] = true;
    if (failed) continue;
    const bool may_be_entry = codec == Codec::kOther ? survey.marks[packet].is_key : survey.flags(packet) & kAnyEntry;
    is_entry[packet] = may_be_entry && (is_keyframe || has_parameter_sets(codec));
    shown.push_back(packet);
  }
  if (shown.empty()) throw Failure{Failure::kDamaged, "none of its pictures can be decoded"};
  const int64_t earliest = std::ranges::min(shown);
  const auto is_picture = [&](int64_t packet) { return !(survey.flags(packet) & kHidden); };
  const Mask is_spoilt = spoilt(is_entry, [&](int64_t packet) {
    const bool is_damaged = has_failed[packet] || (packet >= earliest && survey.flags(packet) & kDamaged);
    return is_damaged && is_picture(packet) && !survey.marks[packet].is_cut;
  });
  const auto is_irregular = [](const PacketFacts& facts) { return facts.flags & kIrregular; };
  Ordering ordering{filtered(shown, [&](int64_t packet) { return !is_spoilt[packet]; }),
                    packets_where(survey, [&](int64_t packet) { return packet == 0 || is_entry[packet]; }),
                    std::ranges::any_of(survey.facts, is_irregular) || !(survey.flags(0) & kAnyEntry)};
  set_aside(ordering, packets_where(survey, [&](int64_t packet) { return is_spoilt[packet] && is_picture(packet); }));
  // Pictures are told apart by their packets, so a packet's second picture is out of reach.
  for (int64_t at = 1; at < std::ssize(ordering.shown); ++at) {
    if (ordering.shown[at] == ordering.shown[at - 1]) ordering.doubtful.push_back({at, at + 1});
  }
  return ordering;
}

}  // namespace

Ordering find_order(const Survey& survey, int64_t leading_packets, const Trial& trial) {
  if (survey.probe.is_intra_only) {
    const Numbers all = packets_where(survey, [](int64_t) { return true; });
    return {all, all};
  }
  auto ordering = from_bitstream(survey, leading_packets, trial);
  return ordering ? std::move(*ordering) : from_outcomes(survey, trial(survey.size()));
}

}  // namespace torchvid
