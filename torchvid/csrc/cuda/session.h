#pragma once

#include <deque>
#include <exception>

#include "cuda/shelf.h"
#include "plan/run.h"

namespace torchvid {

// A parser and the decoder that it feeds. It takes one run, or several of which each continues the last.
// It throws at anything unexpected, and the run then goes to the CPU, which is the judge of damage.
class Session {
 public:
  Session(DecoderShelf& shelf, const DecoderKind& kind);
  Session(const Session&) = delete;
  ~Session();

  // Feeds these of the run's packets, and returns when every write has reached memory.
  void decode(const Run& run, std::span<const RunPacket> packets, const std::atomic<bool>& can_dawdle,
              const Abandoned& abandoned);

 private:
  struct InFlight {
    int surface;
    int surface_without_grain;  // AV1 with film grain writes a second surface; otherwise the same
    bool may_fail;
    std::vector<Target> targets;
  };

  template <auto kMethod, typename Argument>
  static int callback(void* self, Argument* argument);
  int on_sequence(nvcuvid::Sequence& sequence);
  int on_coded_picture(nvcuvid::CodedPicture& picture);
  int on_shown_picture(nvcuvid::ShownPicture& picture);

  void feed(const RunPacket& packet);
  void show(int surface);
  void revisit(int64_t packet);
  void retire_oldest();

  DecoderShelf& shelf_;
  const DecoderKind kind_;
  // An H.264 or HEVC packet shows the picture that it codes, but the parser reports that much later, so the picture is
  // taken as soon as it is decoded. So is VP8's, unless it is hidden. A VP9 or AV1 packet may show another picture,
  // which the parser reports at once.
  const bool shows_what_it_codes_;
  nvcuvid::ParserHandle parser_ = nullptr;
  std::unique_ptr<Decoder> decoder_;
  nvcuvid::Rectangle<int> shown_area_{};
  std::vector<int64_t> packet_on_surface_;
  bool is_new_ = true, is_trusted_ = true;
  Buffer unsent_;  // goes before the next packet

  const Run* run_ = nullptr;
  const std::atomic<bool>* can_dawdle_ = nullptr;
  const Abandoned* abandoned_ = nullptr;
  const RunPacket* packet_ = nullptr;  // the one being parsed
  std::vector<Target> targets_;        // those of its picture
  int pictures_shown_ = 0;             // by it
  std::deque<InFlight> in_flight_;
  std::exception_ptr failure_;  // from a callback, since exceptions must not unwind through the driver
};

}  // namespace torchvid
