#include "ffmpeg/feed.h"

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <utility>

#include "index/decoder.h"

namespace torchvid {

using libav::api;

namespace {

int64_t stop_of_group(const Table& table, int64_t entry) {
  const Numbers packets = shown_packets(table, entry);
  return packets.empty() ? table.packet_count() : table.stop_after(packets.back());
}

}  // namespace

Feed::Feed(libav::Owned<libav::Context> decoder, int64_t threads, const Run& first)
    : decoder_(std::move(decoder)),
      threads_(threads),
      racing_threads_(first.table->stream.codec == Codec::kH264 && threads > 1 ? threads : 0),
      group_stop_(first.continuation ? stop_of_group(*first.table, first.continuation->entry) : INT64_MAX),
      reader_(first.setup->format.depth, first.setup->format.is_rgb) {
  unfinished_.watch(decoder_.get());
}

void Feed::decode(const Run& run, Converter& converter, const Abandoned& abandoned) {
  Conversions conversions(converter, threads_);
  run_ = &run, conversions_ = &conversions, pictures = 0;
  for (const Write& write : run.writes) targets_[write.packet].push_back(run.target_of(write));
  last_wanted_ = run.filling ? run.filling->packets.back() : run.writes.back().packet;
  feed_packets(abandoned);
  conversions.finish();
}

void Feed::feed_packets(const Abandoned& abandoned) {
  Continuation* const onward = run_->continuation.get();
  for (auto& frame : std::exchange(early_, {})) receive(std::move(frame));
  for (const RunPacket& packet : run_->packets) {
    throw_if(abandoned);
    if (onward && !first_unsettled()) return;
    // The next group's packets would push out the pictures that the decoder holds back. Draining does that for free.
    if (onward && packet.number >= group_stop_ && packet.number > last_wanted_) {
      onward->next_packet = packet.number;
      break;
    }
    if (onward) onward->next_packet = packet.number + 1;
    send(packet);
  }
  if (onward && !first_unsettled()) return;
  can_carry_on = onward && onward->next_packet >= group_stop_;
  drain();
  // In a regular stream every picture shows under its own packet's number, so one that does not is damaged.
  if (run_->table->is_irregular) awaited_.clear();
  if (const auto packet = first_unsettled()) throw run_->table->damage(*packet, "the decoder gave no picture for it");
}

// When it is drained, FFmpeg's H.264 decoder gives out pictures whose threads may still find damage in them. Sending a
// packet waits for the oldest thread, so one packet without a picture is first sent for each thread. Errors that come
// back for those can be ignored, because the decoder also marks or withholds any damaged picture.
void Feed::drain() {
  constexpr uint8_t kH264Delimiter[] = {0, 0, 1, 0x09, 0xf0};
  constexpr int64_t kFiller = -1;
  may_fail_.insert(kFiller);
  for (int64_t i = 0; i < racing_threads_; ++i) send(make_packet({}, kH264Delimiter, kFiller, {}).get(), kFiller);
  send(nullptr, racing_threads_ ? kFiller : last_wanted_);
}

void Feed::send(const RunPacket& packet) {
  if (packet.may_fail) may_fail_.insert(packet.number);
  if (!packet.may_fail && packet.is_shown) awaited_.insert(packet.number);
  if (packet.size == 0) return;  // which FFmpeg would take for the end
  pictures += run_->pictures_in(packet);
  const Setup& setup = run_->table->setup_at(packet.number);
  const Bytes headers = is_new_ ? run_->setup->headers : Bytes();
  const Bytes palette = std::exchange(is_new_, false) || setup.first_packet == packet.number ? setup.palette : Bytes();
  send(make_packet(headers, run_->bytes_of(packet), packet.number, palette).get(), packet.number);
}

void Feed::send(const libav::Packet* packet, int64_t number) {
  check(api().send_packet(decoder_.get(), packet), number);
  for (int64_t errors = 0; errors <= racing_threads_;) {
    auto frame = libav::own(api().allocate_frame());
    const int result = api().receive_frame(decoder_.get(), frame.get());
    if (result == -EAGAIN || result == libav::kEndOfFile) return;
    check(result, number);
    result == 0 ? receive(std::move(frame)) : void(++errors);
  }
}

void Feed::check(int result, int64_t number) const {
  if (result == -ENOMEM) throw std::bad_alloc();
  if (result >= 0 || result == -EAGAIN || result == libav::kEndOfFile || may_fail_.contains(number)) return;
  char text[128] = "";
  api().describe_error(result, text, sizeof(text));
  throw run_->table->damage(number, text);
}

void Feed::receive(libav::Owned<libav::Frame> frame) {
  const int64_t number = frame->pts;
  if (number == libav::kNoTime || may_fail_.contains(number)) return;
  if (frame->decode_errors || frame->flags & libav::Frame::kCorrupt) {
    throw run_->table->damage(number, "the decoder had to conceal errors");
  }
  require_finished(*run_->table, unfinished_, number);
  awaited_.erase(number);
  auto wanted = targets_.extract(number);
  if (!wanted && !run_->filling) {
    if (run_->continuation && targets_.empty()) early_.push_back(std::move(frame));
    return;
  }
  const FfmpegTags tags{frame->range, frame->primaries, frame->transfer, frame->matrix};
  const Colour colour = colour_of(tags, run_->table->stream.codec, run_->setup->format);
  try {
    const Picture picture = reader_.read(*frame);
    if (run_->filling) run_->filling->keep(number, picture, colour);
    if (!wanted) return;
    if (run_->album) run_->album->keep(number, picture, colour);
    for (Target& target : wanted.mapped()) target = run_->in_colour(target, colour);
    conversions_->start(std::move(frame), picture, std::move(wanted.mapped()));
  } catch (const std::domain_error& error) {
    throw run_->table->damage(number, error.what());
  }
}

// A packet that is wanted, or that a wanted one may refer to, and has not given its picture.
std::optional<int64_t> Feed::first_unsettled() const {
  int64_t first = targets_.empty() ? INT64_MAX : targets_.begin()->first;
  if (!awaited_.empty()) first = std::min(first, *awaited_.begin());
  return first <= last_wanted_ ? std::optional(first) : std::nullopt;
}

}  // namespace torchvid
