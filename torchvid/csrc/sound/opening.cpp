// From a file to its sound table: by an ordinary MP4's sample tables, or else by a pass of FFmpeg's demuxer.
#include "index/cache.h"
#include "index/moov.h"
#include "parse/mp4.h"
#include "sound/table.h"
#include "storage/errands.h"

namespace torchvid {
namespace {

using SharedTable = std::shared_ptr<const SoundTable>;

SoundListing listing_of(const SoundTrack& track) {
  const TrackHeader& header = track.header;
  const Ratio unit{1, header.timescale};
  SoundListing listing{.heard = Range{track.begin, track.end}};
  SoundFormat& format = listing.format;
  format.codec_name = track.codec_name, format.decoder_name = track.codec_name == "mp3" ? "mp3float" : track.codec_name;
  append(format.extradata, track.configuration);
  listing.claims = {header.stream_index, unit, unit.times(track.begin), unit.times(track.end - track.begin)};
  listing.claims.bit_rate = std::min(8. * header.total_bytes / unit.times(header.duration), 1e18);
  listing.marks.reserve(track.samples.size()), listing.spans.reserve(track.samples.size());
  for (const Sample& sample : track.samples) {
    listing.marks.push_back({sample.pts}), listing.spans.push_back({sample.offset, sample.size});
  }
  return listing;
}

SoundListing list_packets(const Access& access, const SoundRules& rules) {
  Windows file(access);
  if (const Bytes moov = read_moov(file); !moov.empty()) {
    const auto track = parse_sound_track(moov, rules.stream_index, rules.limits.frames, access.file.size);
    if (track) return listing_of(*track);
  }
  Errand errand{Errand::kScanSound, {access.file.reader(access.abandoned)}};
  if (rules.stream_index) errand.numbers = {*rules.stream_index};
  SoundListing listing = of_this_process<Errands>().ask<SoundListing>(std::move(errand), access.abandoned);
  access.file.require_unchanged();
  return listing;
}

SharedTable make_table(const Access& access, const SoundRules& rules) {
  const SoundListing listing = list_packets(access, rules);
  return listing.marks.empty() ? nullptr : std::make_shared<SoundTable>(table_of(listing, access, rules.limits));
}

}  // namespace

SharedTable find_sound_table(const Access& access, const SoundRules& rules) {
  const auto weigh = [](const SoundTable& table) {
    return table.packets.size() + (table.kept ? table.kept->size / kTableBytesPerPacket : 0);
  };
  const TableKey key{access.file.identity, rules.stream_index};
  return lasting<TableCache<SoundTable>>.find(key, [&] { return make_table(access, rules); }, weigh);
}

Sound open_sound(Source source, const SoundRules& rules, const Abandoned& abandoned) {
  const auto file = std::make_shared<File>(std::move(source), false, abandoned);
  return {file, rules, find_sound_table({*file, abandoned}, rules)};
}

}  // namespace torchvid
