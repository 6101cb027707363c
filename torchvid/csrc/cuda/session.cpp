#include "cuda/session.h"

#include <algorithm>
#include <utility>

namespace torchvid {
namespace {

using nvcuvid::api;

// Pictures queued on the engine before the thread sleeps on the oldest. With more, the driver would spin instead.
constexpr unsigned kMaxInFlight = 4;

}  // namespace

Session::Session(DecoderShelf& shelf, const DecoderKind& kind)
    : shelf_(shelf),
      kind_(kind),
      shows_what_it_codes_(kind.codec != nvcuvid::CodecId::kVp9 && kind.codec != nvcuvid::CodecId::kAv1) {
  nvcuvid::ParserSettings settings{};
  settings.codec = kind.codec;
  settings.surfaces = 1;  // on_sequence gives the real number
  settings.tolerated_damage_percent = 100;
  settings.user = this;
  settings.on_sequence = callback<&Session::on_sequence>;
  settings.on_coded_picture = callback<&Session::on_coded_picture>;
  settings.on_shown_picture = callback<&Session::on_shown_picture>;
  nvcuvid::check(api().create_parser(&parser_, &settings), "create a parser");
}

Session::~Session() {
  api().destroy_parser(parser_);
  if (!decoder_) return;
  if (!is_trusted_) decoder_->await_conversions_quietly();
  shelf_.put_back(std::move(decoder_), is_trusted_);
}

void Session::decode(const Run& run, std::span<const RunPacket> packets, const std::atomic<bool>& can_dawdle,
                     const Abandoned& abandoned) {
  const TraceRange range("torchvid: decode run");
  run_ = &run, can_dawdle_ = &can_dawdle, abandoned_ = &abandoned;
  is_trusted_ = false;  // a decoder that met an error is not used again
  auto write = run.writes.begin();
  const auto gather_targets = [&](int64_t packet) {
    for (targets_.clear(); write != run.writes.end() && write->packet == packet; ++write) {
      targets_.push_back(run.target_of(*write));
    }
  };
  while (write != run.writes.end() && (packets.empty() || write->packet < packets[0].number)) {
    const int64_t packet = write->packet;
    gather_targets(packet);
    revisit(packet);
  }
  for (const RunPacket& packet : packets) {
    if (abandoned) break;
    gather_targets(packet.number);
    feed(packet);
    if (!targets_.empty()) throw std::runtime_error("NVDEC gave no picture for a wanted packet");
  }
  if (!abandoned && write != run.writes.end()) throw std::runtime_error("a wanted packet is not in the run");
  while (!in_flight_.empty()) retire_oldest();
  if (decoder_) decoder_->await_conversions();
  is_trusted_ = true;
  throw_if(abandoned);
}

// Converts a picture that an earlier run had to decode before its turn to be shown.
void Session::revisit(int64_t packet) {
  const auto found = std::ranges::find(packet_on_surface_, packet);
  if (found == packet_on_surface_.end()) throw std::runtime_error("the picture's surface has been reused");
  decoder_->convert(found - packet_on_surface_.begin(), shown_area_, targets_);
}

void Session::feed(const RunPacket& packet) {
  packet_ = &packet;
  pictures_shown_ = 0;
  Bytes bytes = run_->bytes_of(packet);
  if (bytes.empty()) return;
  if (std::exchange(is_new_, false)) unsent_ = run_->setup->headers;
  // An AV1 temporal unit must show a frame, so hidden ones whose own has been dropped wait for the next.
  if (kind_.codec == nvcuvid::CodecId::kAv1 && !packet.is_shown) return append(unsent_, bytes);
  Buffer joined = std::exchange(unsent_, {});
  if (!joined.empty()) append(joined, bytes), bytes = joined;
  nvcuvid::Packet data{.flags = nvcuvid::kEndOfPicture, .size = bytes.size(), .data = bytes.data()};
  const nvcuvid::Result result = api().parse(parser_, &data);
  if (failure_) std::rethrow_exception(failure_);
  if (packet.may_fail) return;
  nvcuvid::check(result, "parse a packet");
  if (pictures_shown_ != packet.is_shown) throw std::runtime_error("NVDEC did not find one picture in each packet");
}

template <auto kMethod, typename Argument>
int Session::callback(void* self, Argument* argument) {
  Session& session = *static_cast<Session*>(self);
  if (session.failure_) return 0;
  try {
    return (session.*kMethod)(*argument);
  } catch (...) {
    session.failure_ = std::current_exception();
    return 0;
  }
}

int Session::on_sequence(nvcuvid::Sequence& sequence) {
  const PictureFormat& format = run_->setup->format;
  const auto& [left, top, right, bottom] = sequence.shown;
  const bool is_expected = sequence.chroma == kind_.chroma && sequence.extra_luma_depth == kind_.extra_depth &&
                           sequence.extra_chroma_depth == kind_.extra_depth && right - left == format.width &&
                           bottom - top == format.height && left >= 0 && top >= 0 &&
                           std::cmp_less_equal(right, sequence.width) && std::cmp_less_equal(bottom, sequence.height);
  if (!is_expected) throw std::runtime_error("the picture's format is not the stream's");
  if (decoder_) {
    while (!in_flight_.empty()) retire_oldest();
    decoder_->await_conversions();
    shelf_.put_back(std::move(decoder_), true);
  }
  decoder_ = shelf_.take(kind_, {sequence.width, sequence.height, sequence.min_surfaces + kMaxInFlight}, *abandoned_);
  shown_area_ = sequence.shown;
  packet_on_surface_.assign(decoder_->capacity.surfaces, kNoPicture);
  return decoder_->capacity.surfaces;
}

int Session::on_coded_picture(nvcuvid::CodedPicture& picture) {
  if (!decoder_ || picture.is_field) throw std::runtime_error("the picture is not a whole frame of a known sequence");
  const bool may_have_grain = kind_.codec == nvcuvid::CodecId::kAv1 && picture.surface_without_grain >= 0;
  const int other = may_have_grain ? picture.surface_without_grain : picture.surface;
  const auto is_overwritten = [&](const InFlight& earlier) {
    const auto is_written = [&](int surface) { return surface == picture.surface || surface == other; };
    return is_written(earlier.surface) || is_written(earlier.surface_without_grain);
  };
  while (in_flight_.size() >= kMaxInFlight || std::ranges::any_of(in_flight_, is_overwritten)) retire_oldest();
  const PictureFormat& format = run_->setup->format;
  if (!shows_what_it_codes_ && (picture.width != format.width || picture.height != format.height)) {
    throw std::runtime_error("the picture's size is not the stream's");
  }
  decoder_->decode(picture);
  packet_on_surface_.at(other) = kNoPicture;
  packet_on_surface_.at(picture.surface) = packet_->number;
  in_flight_.push_back({picture.surface, other, packet_->may_fail != 0, {}});
  const bool is_hidden = kind_.codec == nvcuvid::CodecId::kVp8 && !packet_->is_shown;
  if (shows_what_it_codes_ && !is_hidden) show(picture.surface);
  return 1;
}

int Session::on_shown_picture(nvcuvid::ShownPicture& picture) {
  if (!shows_what_it_codes_) show(picture.surface);
  return 1;
}

void Session::show(int surface) {
  ++pictures_shown_;
  if (targets_.empty()) return;
  const bool is_newest = !in_flight_.empty() && in_flight_.back().surface == surface;
  if (!is_newest || !in_flight_.back().targets.empty()) in_flight_.push_back({surface, surface, false, {}});
  in_flight_.back().targets = std::exchange(targets_, {});
}

void Session::retire_oldest() {
  const InFlight& picture = in_flight_.front();
  if (!decoder_->await(picture.surface, *can_dawdle_) && !picture.may_fail)
    throw std::runtime_error("NVDEC reported damage");
  if (!picture.targets.empty()) decoder_->convert(picture.surface, shown_area_, picture.targets);
  in_flight_.pop_front();
}

}  // namespace torchvid
