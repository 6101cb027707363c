#include "ffmpeg/feed.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <stdexcept>
#include <utility>

namespace torchvid {
namespace {

using libav::api;

struct Damage {
  int64_t packet;
  std::string evidence;
};

}  // namespace

FeedOutcome Feed::decode(HostRun run, Converter& converter) {
  Conversions conversions(converter, threads_);
  run_ = std::move(run), conversions_ = &conversions, outcome_ = {};
  last_wanted_ = run_.targets.empty() ? 0 : run_.targets.rbegin()->first;
  try {
    answer();
  } catch (const Damage& damage) {
    outcome_.damaged = damage.packet, outcome_.evidence = damage.evidence;
  } catch (...) {
    conversions.finish();  // the batch may be freed as soon as this returns
    throw;
  }
  conversions.finish();
  return outcome_;
}

void Feed::answer() {
  for (auto& frame : std::exchange(early_, {})) receive(std::move(frame));
  for (const RunPacket& packet : run_.packets) {
    if (run_.stop_flags[0][0] || run_.stop_flags[1][0] || (run_.carries_on && !first_unsettled())) return;
    if (packet.may_fail) may_fail_.insert(packet.number);
    if (!packet.may_fail && packet.is_shown) awaited_.insert(packet.number);
    outcome_.last_packet = packet.number;
    if (packet.size == 0) continue;  // which FFmpeg would take for the end
    ++outcome_.pictures;
    send(make_packet(packet).get(), packet.number);
  }
  if (run_.carries_on && !first_unsettled()) return;
  outcome_.is_drained = true;
  drain();
  if (!run_.every_picture_shows) awaited_.clear();
  if (const auto packet = first_unsettled()) throw Damage{*packet, "the decoder gave no picture for it"};
}

// Draining gives out pictures while their threads may still be finding damage in them. Each packet sent waits for the
// oldest thread, so first send as many that hold no picture. Their errors mean nothing; H.264 also
// marks or withholds a damaged picture.
void Feed::drain() {
  constexpr uint8_t kH264Delimiter[] = {0, 0, 1, 0x09, 0xf0};
  constexpr RunPacket kFiller{.number = -1, .size = sizeof(kH264Delimiter)};
  run_.payload = kH264Delimiter;
  may_fail_.insert(kFiller.number);
  for (int64_t i = 0; i < racing_threads_; ++i) send(make_packet(kFiller).get(), kFiller.number);
  send(nullptr, racing_threads_ ? kFiller.number : last_wanted_);
}

// Its picture will carry its number as the pts.
libav::Owned<libav::Packet> Feed::make_packet(const RunPacket& packet) {
  const auto headers = std::exchange(is_new_, false) ? run_.headers : std::span<const uint8_t>();
  auto made = libav::own(api().allocate_packet());
  const size_t size = headers.size() + packet.size;
  if (size > INT_MAX / 2) throw Damage{packet.number, "it is too large"};
  if (api().size_packet(made.get(), size) < 0) throw std::bad_alloc();
  std::ranges::copy(run_.payload.subspan(packet.offset, packet.size), std::ranges::copy(headers, made->data).out);
  made->pts = packet.number;
  if (const auto palette = run_.palettes.find(packet.number); palette != run_.palettes.end()) {
    uint8_t* copy = api().add_side_data(made.get(), libav::kPaletteData, palette->second.size());
    std::ranges::copy(palette->second, copy ? copy : throw std::bad_alloc());
  }
  return made;
}

void Feed::send(const libav::Packet* packet, int64_t number) {
  check(api().send_packet(context_, packet), number);
  for (int64_t errors = 0; errors <= racing_threads_;) {
    auto frame = libav::own(api().allocate_frame());
    const int result = api().receive_frame(context_, frame.get());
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
  throw Damage{number, text};
}

void Feed::receive(libav::Owned<libav::Frame> frame) {
  const int64_t number = frame->pts;
  if (number == libav::kNoTime || may_fail_.contains(number)) return;
  if (frame->decode_errors || frame->flags & libav::Frame::kCorrupt) {
    throw Damage{number, "the decoder had to conceal errors"};
  }
  awaited_.erase(number);
  if (auto wanted = run_.targets.extract(number)) {
    try {
      const Picture picture = reader_.read(*frame);
      conversions_->start(std::move(frame), picture, std::move(wanted.mapped()));
    } catch (const std::domain_error& error) {
      throw Damage{number, error.what()};
    }
  } else if (run_.carries_on && run_.targets.empty()) {
    early_.push_back(std::move(frame));
  }
}

// A packet that is wanted, or that a wanted one may refer to, and has not given its picture.
std::optional<int64_t> Feed::first_unsettled() const {
  int64_t first = run_.targets.empty() ? INT64_MAX : run_.targets.begin()->first;
  if (!awaited_.empty()) first = std::min(first, *awaited_.begin());
  return first <= last_wanted_ ? std::optional(first) : std::nullopt;
}

}  // namespace torchvid
