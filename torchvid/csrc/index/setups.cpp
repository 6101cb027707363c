#include "index/setups.h"

#include <set>

#include "index/trials.h"

namespace torchvid {
namespace {

using Formats = std::map<int64_t, PictureFormat>;  // by the packet from which each is in force

Formats formats_of_sequences(const Survey& survey, const PictureFormat& first, const Colour& probed) {
  Formats formats;
  std::optional<Colour> container;
  for (const auto& [packet, headers] : survey.headers) {
    const auto sequence = read_configuration(survey.stream.codec, headers).format;
    if (!sequence) continue;
    const auto under = [&](const Colour& tags) {
      return format_of(*sequence, tags, first.width, first.height, survey.limits);
    };
    if (!container) container = probed.without(under({}).colour);
    formats[packet] = under(*container);
  }
  return formats;
}

std::optional<PictureFormat> format_at(const Survey& survey, int64_t packet, const Access& access) {
  const Range range{packet, packet + 1};
  Stream bare = survey.stream;
  bare.extradata = {};
  const auto seen = glimpse(bare, {}, survey.store.read(access, {&range, 1}, survey.limits).each.at(0), survey.limits);
  return seen ? std::optional(format_of(*seen, bare.codec_name, {}, survey.limits)) : std::nullopt;
}

// Decodes one keyframe of each format, if there are several.
Formats formats_of_keyframes(const Survey& survey, const Colour& probed, const Access& access) {
  std::vector<std::pair<int64_t, int64_t>> changes;  // packets and their digests
  for (int64_t packet = 0; packet < survey.size(); ++packet) {
    const int64_t digest = survey.facts[packet].format_digest;
    if (digest && (changes.empty() || digest != changes.back().second)) changes.emplace_back(packet, digest);
  }
  if (changes.size() < 2) return {};
  std::map<int64_t, std::optional<PictureFormat>> known;
  Colour container = probed;
  for (const auto& [packet, digest] : changes) {
    if (known.contains(digest)) continue;
    if ((known[digest] = format_at(survey, packet, access))) container = container.without(known[digest]->colour);
  }
  Formats formats;
  for (const auto& [packet, digest] : changes) {
    if (const auto& format = known[digest]) (formats[packet] = *format).colour = format->colour.over(container);
  }
  return formats;
}

// The transfer functions that messages announce, by the packet from which each is in force.
std::map<int64_t, int64_t> announced_transfers(const Survey& survey) {
  if (!has_parameter_sets(survey.stream.codec)) return {};
  int64_t current = survey.first_messages.transfer.value_or(kUnannounced);
  std::map<int64_t, int64_t> changes{{0, current}};
  for (int64_t packet = 1; packet < survey.size(); ++packet) {
    const int64_t transfer = survey.facts[packet].format_digest;
    if (transfer && transfer != current) changes[packet] = current = transfer;
  }
  return changes;
}

template <typename Value>
void update(Value& value, const std::map<int64_t, Value>& changes, int64_t packet) {
  if (const auto change = changes.find(packet); change != changes.end()) value = change->second;
}

}  // namespace

std::vector<Setup> find_setups(const Survey& survey, const Access& access) {
  const Colour probed = survey.probe.first.stream_tags.colour();
  Setup setup{.format = format_of(survey.probe.first, survey.stream.codec_name, probed, survey.limits)};
  const Formats formats = has_parameter_sets(survey.stream.codec) ? formats_of_sequences(survey, setup.format, probed)
                                                                  : formats_of_keyframes(survey, probed, access);
  const auto transfers = announced_transfers(survey);
  std::set<int64_t> packets;
  const auto note = [&](const auto& changes) {
    for (const auto& change : changes) packets.insert(change.first);
  };
  note(survey.headers), note(survey.palettes), note(formats), note(transfers);
  std::vector<Setup> setups;
  int64_t header_bytes = 0;
  for (const int64_t packet : packets) {
    setup.first_packet = packet;
    update(setup.headers, survey.headers, packet), update(setup.palette, survey.palettes, packet);
    update(setup.format, formats, packet), update(setup.digest, transfers, packet);
    survey.check_header_copies(header_bytes += setup.headers.size());
    PictureFormat& format = setups.emplace_back(setup).format;
    if (setup.digest && setup.digest != kUnannounced) format.colour.transfer = setup.digest;
    check_colour(format);
  }
  return setups;
}

}  // namespace torchvid
