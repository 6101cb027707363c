// The CPU engine's loop over packets. PyAV makes and opens the decoder, but would take the GIL eight times a packet.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ffmpeg/conversions.h"
#include "ffmpeg/pictures.h"
#include "packets.h"

namespace torchvid {

struct HostRun {
  std::span<const uint8_t> headers;  // go before a new decoder's first packet
  std::span<const uint8_t> payload;
  std::span<const RunPacket> packets;
  std::map<int64_t, std::span<const uint8_t>> palettes;  // by the packet that each comes with
  std::map<int64_t, std::vector<Target>> targets;        // by packet
  bool every_picture_shows;  // under its own packet's number, so one that does not is damaged
  bool carries_on;           // another run will follow, so stop as soon as this one is answered
  std::span<const volatile uint8_t> stop_flags[2];
};

struct FeedOutcome {
  int64_t pictures = 0;
  std::optional<int64_t> last_packet;
  bool is_drained = false;
  std::optional<int64_t> damaged;  // the packet
  std::string evidence;
};

// Feeds one decoder, which it borrows, with one run or with several of which each continues the last.
class Feed {
 public:
  Feed(libav::Context* context, int64_t threads, bool is_h264, int64_t depth, bool is_rgb)
      : context_(context),
        threads_(threads),
        racing_threads_(is_h264 && threads > 1 ? threads : 0),
        reader_(depth, is_rgb) {}

  FeedOutcome decode(HostRun run, Converter& converter);

 private:
  void answer();
  void drain();
  libav::Owned<libav::Packet> make_packet(const RunPacket& packet);
  void send(const libav::Packet* packet, int64_t number);
  void check(int result, int64_t number) const;
  void receive(libav::Owned<libav::Frame> frame);
  std::optional<int64_t> first_unsettled() const;

  libav::Context* context_;
  int64_t threads_;
  int64_t racing_threads_;  // those of an H.264 decoder that has several
  PictureReader reader_;
  bool is_new_ = true;
  std::set<int64_t> may_fail_;
  std::set<int64_t> awaited_;  // packets whose pictures have yet to come out, and so to tell whether they are damaged
  std::vector<libav::Owned<libav::Frame>> early_;  // pictures that came out after the last one that a run wanted

  HostRun run_;
  Conversions* conversions_ = nullptr;
  int64_t last_wanted_ = 0;
  FeedOutcome outcome_;
};

}  // namespace torchvid
