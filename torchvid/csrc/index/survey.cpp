#include "index/survey.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "index/clock.h"
#include "index/ordering.h"
#include "index/setups.h"
#include "index/trials.h"

namespace torchvid {
namespace {

// Flags the packets at which data is missing as damaged, and returns them.
Numbers flag_losses(Survey& survey) {
  Numbers packets;
  survey.marks[0].is_corrupt |= survey.probe.shortfall.lacks_start && !(survey.flags(0) & kAnyEntry);
  for (int64_t packet = 0; packet < survey.size(); ++packet) {
    const PacketMarks& marks = survey.marks[packet];
    PacketFacts& facts = survey.facts[packet];
    // Where packets are stored in pieces, a loss that only the next one shows may have begun within this one.
    const bool precedes_loss =
        survey.store.scattered.held && packet + 1 < survey.size() && survey.flags(packet + 1) & kLacksReference;
    if (!marks.is_corrupt && !(facts.flags & kLacksReference) && !precedes_loss) continue;
    // The demuxer gives no time to a packet that it makes of leftover bytes, so that counts as no picture. If it was
    // one, the gap in the times around it gives the lost frame its index later.
    const bool is_remnant = marks.is_corrupt && marks.ticks == kNoTicks && survey.marks[0].ticks != kNoTicks;
    if (is_remnant) facts = {kHidden, facts.order};
    facts.flags |= kDamaged;
    packets.push_back(packet);
  }
  return packets;
}

void set_times(const Survey& survey, Table& table) {
  const Probe& probe = survey.probe;
  const Ratio unit = probe.claims.time_base;
  std::vector<std::optional<double>> times;
  for (const int64_t packet : table.packet_of_frame) {
    const PacketMarks& marks = survey.marks[packet];
    times.push_back(marks.ticks == kNoTicks ? std::nullopt : std::optional(unit.times(marks.ticks)));
    table.durations.push_back(unit.times(marks.duration));
  }
  // If some times are missing, they cannot be sorted. Drop those of the frames whose order is unknown too, or they
  // would look like a clock that has restarted.
  if (std::count(times.begin(), times.end(), std::nullopt)) {
    for (const auto& [frames, failure] : table.faults)
      std::fill(&times[frames.first], &times[frames.stop - 1] + 1, std::nullopt);
  }
  table.pts = frame_times(times, probe.period);
  table.end = table.pts.back() + (table.durations.back() > 0 ? table.durations.back() : probe.period);
  if (std::ranges::min(table.durations) <= 0) table.durations = {};
}

void set_frames(const Survey& survey, const Ordering& ordering, Table& table) {
  table.ranks.assign(survey.size(), kNoPicture);
  Numbers frames_before{0};  // for each place in the showing order, how many frames come before it
  for (int64_t rank = 0; const int64_t packet : ordering.shown) {
    table.ranks[packet] = rank++;
    if (!survey.marks[packet].is_cut) {
      if (std::ranges::binary_search(ordering.entries, packet)) table.keyframes.push_back(frames_before.back());
      table.packet_of_frame.push_back(packet);
    }
    frames_before.push_back(table.packet_of_frame.size());
  }
  if (table.packet_of_frame.empty()) throw Failure{Failure::kDamaged, "its edit list shows no frame"};
  for (const Range& doubtful : ordering.doubtful) {
    const Range frames{frames_before[doubtful.first], frames_before[doubtful.stop]};
    const std::string which = std::to_string(frames.first) + " to " + std::to_string(frames.stop - 1);
    if (frames.first < frames.stop) {
      table.faults.push_back({frames, {Failure::kDamaged, "frames " + which + " are damaged"}});
    }
  }
}

}  // namespace

Survey::Survey(Stream described, Bytes record, const Limits& limits) : stream(std::move(described)), limits(limits) {
  Configuration configuration = read_configuration(stream.codec, record);
  if (configuration.format) check_size(configuration.format->width, configuration.format->height, limits);
  stream.length_size = configuration.length_size;
  inspector_ = make_inspector(stream.codec, stream.length_size, configuration.headers);
  headers[0] = std::move(configuration.headers), first_messages = configuration.messages;
}

Bytes Survey::take(Bytes packet) {
  check_frame_count(size() + 1, limits);
  payload_.clear();
  PacketFacts found = inspector_->inspect(packet, payload_);
  if (found.flags & kIpt) refuse_dolby_vision();
  if (found.flags & kAnyEntry && !std::exchange(entry_order_, found.order)) first_messages.add(inspector_->messages);
  // Pictures that are shown before their entry lack references wherever a stream starts or is joined there.
  if (found.order < entry_order_) found.flags &= ~kLacksReference;
  total_bytes += packet.size();
  if (found.flags & kNewHeaders) keep_headers(inspector_->headers());
  facts.push_back(found);
  return payload_;
}

void Survey::take_record(Bytes record) {
  Buffer joined = inspector_->headers();
  append(joined, read_configuration(stream.codec, record).headers);
  const int64_t last_order = inspector_->last_order;
  inspector_ = make_inspector(stream.codec, stream.length_size, joined);
  inspector_->last_order = last_order;
  keep_headers(std::move(joined));
}

void Survey::keep_headers(Buffer current) {
  check_header_copies(header_bytes_ += current.size());
  headers[size()] = std::move(current);
}

void Survey::check_header_copies(int64_t bytes) const {
  constexpr int64_t kAllowance = 4 << 20;  // real headers take under a kilobyte
  if (bytes <= total_bytes + kAllowance) return;
  throw Failure{Failure::kOverLimit, "its codec's headers are too large and change too often; encode it again"};
}

std::unique_ptr<Table> table_of(Survey& survey, const Access& access, int64_t leading_packets) {
  if (survey.facts.empty()) throw Failure{Failure::kDamaged, "its video stream holds no packet"};
  if (std::ssize(survey.marks) != survey.size()) throw std::logic_error("each packet needs its marks");
  // FFmpeg clears the keyframe flag of a packet that it cannot parse. Containers that put a length before each unit
  // start with a keyframe, so restore the flag there.
  survey.marks[0].is_key |= survey.stream.length_size && survey.flags(0) & kDamaged;
  auto table = std::make_unique<Table>();
  table->corrupt_packets = flag_losses(survey);
  table->stream = survey.stream, table->claims = survey.probe.claims, table->limits = survey.limits;
  table->orientation = orientation_of(turn_of(survey.probe.first), survey.first_messages.turn);
  table->pixel_aspect = survey.probe.pixel_aspect;
  table->setups = find_setups(survey, access);
  table->crop = survey.probe.crop.within(table->setups[0].format);
  table->store = std::move(survey.store);
  table->intact_packets = survey.size();
  const Ordering ordering = find_order(survey, leading_packets, [&](int64_t count) {
    count = std::min(count, survey.size());
    table->packets_decoded += count;
    return try_decoding(*table, count, access);
  });
  table->entries = ordering.entries, table->is_irregular = ordering.is_irregular;
  set_frames(survey, ordering, *table);
  set_times(survey, *table);
  return table;
}

}  // namespace torchvid
