#pragma once

#include <atomic>
#include <deque>
#include <exception>

#include "cuda/decoder.h"
#include "packets.h"

namespace torchvid {

// Packets that decode alone, and where their pictures go. The spans are the submitter's until the run is collected.
struct Run {
  DecoderKind kind;
  int64_t width, height;
  std::span<const uint8_t> headers;  // go before the first packet
  std::span<const uint8_t> payload;
  std::span<const RunPacket> packets;
  std::span<const View> views;
  std::vector<Write> writes;  // ordered by packet
};

// A parser and the decoder that it feeds. It takes one run, or several of which each continues the last.
// It throws at anything unexpected, and the run then goes to the CPU, which is the judge of damage.
class Session {
 public:
  Session(DecoderShelf& shelf, const DecoderKind& kind);
  Session(const Session&) = delete;
  ~Session();

  // Returns when every write has reached memory.
  void decode(const Run& run, const std::atomic<bool>& cancelled);

 private:
  struct InFlight {
    int surface;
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
  // H.264 and HEVC packets show the picture that they code, much later. The others may show another, and do so at once.
  const bool shows_what_it_codes_;
  nvcuvid::ParserHandle parser_ = nullptr;
  std::unique_ptr<Decoder> decoder_;
  nvcuvid::Rectangle<int> shown_area_{};
  std::vector<int64_t> packet_on_surface_;
  bool is_sound_ = true;

  const Run* run_ = nullptr;
  const RunPacket* packet_ = nullptr;  // the one being parsed
  std::vector<Target> targets_;        // those of its picture
  int pictures_shown_ = 0;             // by it
  std::deque<InFlight> in_flight_;
  std::exception_ptr failure_;  // cannot cross the driver's frames
};

}  // namespace torchvid
