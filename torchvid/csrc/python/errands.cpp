// Taking errands and answering them, and the survey that answers a scan.
#include "python/functions.h"

#include <algorithm>

#include "storage/errands.h"

namespace torchvid::binding {
namespace {

Errands& errands() { return of_this_process<Errands>(); }

std::optional<std::tuple<Handle<Errand>, Errand::Kind, std::vector<Object>, Numbers, Buffer, bool>> take_errand() {
  const auto [errand, is_last_taker] = errands().take();
  if (!errand) return std::nullopt;
  return std::tuple(errand, errand->kind, errand->objects, errand->numbers, errand->name, is_last_taker);
}

void answer_with_file(Handle<Errand> errand, ForeignFile file) { errands().answer(*errand, std::move(file)); }

void answer_with_pieces(Handle<Errand> errand, std::vector<HeldBytes> held) {
  Pieces pieces;
  for (const HeldBytes& each : held) pieces.each.push_back(each.bytes);
  pieces.owner = std::make_shared<std::vector<HeldBytes>>(std::move(held));
  errands().answer(*errand, std::move(pieces));
}

void answer_with_survey(Handle<Errand> errand, Handle<Survey> survey) { errands().answer(*errand, std::move(survey)); }

void answer_with_failure(Handle<Errand> errand, Failure failure) { errands().answer(*errand, std::move(failure)); }

Handle<Survey> begin_survey(std::string codec_name, std::string decoder_name, Buffer extradata, int64_t codec_tag,
                            int64_t bits_per_coded_sample, std::string pixel_format, Limits limits) {
  const auto known = std::ranges::find(kCodecNames, codec_name == "mpeg1video" ? "mpeg2video" : codec_name);
  const Codec codec = known == std::end(kCodecNames) ? Codec::kOther : Codec(known - kCodecNames);
  Stream stream{codec, codec_name, decoder_name, 0, extradata, codec_tag, bits_per_coded_sample, pixel_format};
  return std::make_shared<Survey>(std::move(stream), extradata, limits);
}

std::tuple<bool, bool> side_data_wanted(Handle<Survey> survey) {
  return {survey->stream.codec == Codec::kOther, survey->stream.length_size > 0};
}

void survey_packet(Handle<Survey> survey, Bytes packet, int64_t file_size) {
  survey->take(packet);
  check_expansion(survey->total_bytes, file_size, survey->limits);
}

void survey_record(Handle<Survey> survey, Bytes record) { survey->take_record(record); }

void survey_palette(Handle<Survey> survey, Bytes palette) { survey->take_palette(palette); }

void end_survey(Handle<Survey> survey, Probe probe, std::span<const PacketMarks> marks, std::span<const Span> spans,
                std::optional<Object> scattered) {
  survey->probe = std::move(probe);
  survey->marks.assign(marks.begin(), marks.end());
  survey->store = {{spans.begin(), spans.end()}, scattered.value_or(Object())};
}

std::optional<Handle<Audit>> begin_audit(std::string container, int64_t file_size, int64_t stream_id) {
  const Handle<Audit> audit = make_audit(container, file_size, stream_id);
  return audit ? std::optional(audit) : std::nullopt;
}

int64_t audit(Handle<Audit> audit, Bytes window) { return audit->take(window); }

std::vector<Seam> seams(Handle<Audit> audit) { return audit->seams; }

}  // namespace

PyMethodDef errand_functions[] = {method<take_errand, Gil::kRelease>("take_errand"),
                                  method<answer_with_file, Gil::kHold>("answer_with_file"),
                                  method<answer_with_pieces, Gil::kHold>("answer_with_pieces"),
                                  method<answer_with_survey, Gil::kHold>("answer_with_survey"),
                                  method<answer_with_failure, Gil::kHold>("answer_with_failure"),
                                  method<begin_survey, Gil::kHold>("begin_survey"),
                                  method<side_data_wanted, Gil::kHold>("side_data_wanted"),
                                  method<survey_packet, Gil::kHold>("survey_packet"),
                                  method<survey_record, Gil::kHold>("survey_record"),
                                  method<survey_palette, Gil::kHold>("survey_palette"),
                                  method<end_survey, Gil::kHold>("end_survey"),
                                  method<begin_audit, Gil::kHold>("begin_audit"),
                                  method<audit, Gil::kHold>("audit"),
                                  method<seams, Gil::kHold>("seams"),
                                  method<refuse_dolby_vision, Gil::kHold>("refuse_dolby_vision"),
                                  method<refuse_still_image, Gil::kHold>("refuse_still_image"),
                                  method<check_size, Gil::kHold>("check_size"),
                                  {}};

}  // namespace torchvid::binding
