// What Python may know of a sound track, and the listing that answers a scan of one.
#include "python/functions.h"

#include "storage/errands.h"

namespace torchvid {

TORCHVID_RECORD(SoundFormat, codec_name, decoder_name, extradata, rate, layout, block_align, bits_per_coded_sample,
                codec_tag, bit_rate);

namespace binding {
namespace {

Handle<Sound> sound_of(Handle<Video> video) {
  const Table& table = *video->table;
  return std::make_shared<Sound>(Sound{table.claims.has_audio ? video->file : nullptr, {std::nullopt, table.limits}});
}

std::optional<double> stated_fps(Handle<Video> video) { return video->table->claims.fps; }

using Description = std::tuple<std::string, int64_t, int64_t, std::string, double, int64_t, Claims>;

std::optional<Description> describe_sound(Handle<Sound> sound) {
  if (!sound->table) return std::nullopt;
  const SoundTable& t = *sound->table;
  return Description(t.format.codec_name, t.rate, t.channels, t.sample_format, t.origin, t.length_at(t.rate), t.claims);
}

void answer_with_sound(Handle<Errand> errand, std::optional<std::tuple<SoundFormat, Claims>> track,
                       std::span<const SoundMarks> marks, std::span<const Span> spans, std::optional<HeldBytes> kept) {
  SoundListing listing{{}, {}, {marks.begin(), marks.end()}, {spans.begin(), spans.end()}, std::move(kept)};
  if (track) std::tie(listing.format, listing.claims) = std::move(*track);
  of_this_process<Errands>().answer(*errand, std::move(listing));
}

}  // namespace

PyMethodDef sound_functions[] = {method<sound_of, Gil::kHold>("sound_of"),
                                 method<stated_fps, Gil::kHold>("stated_fps"),
                                 method<describe_sound, Gil::kHold>("describe_sound"),
                                 method<answer_with_sound, Gil::kHold>("answer_with_sound"),
                                 {}};

}  // namespace binding
}  // namespace torchvid
