// The loop that feeds an FFmpeg decoder with a run's packets, and judges what comes out.
#pragma once

#include <map>
#include <set>

#include "ffmpeg/conversions.h"
#include "ffmpeg/pictures.h"
#include "libav/slices.h"
#include "plan/run.h"

namespace torchvid {

// Feeds one decoder with one run, or with several of which each continues the last.
class Feed {
 public:
  // `threads` are the decoder's.
  Feed(libav::Owned<libav::Context> decoder, int64_t threads, const Run& first);

  // Returns once the converter has been given every wanted picture, or the run is abandoned.
  void decode(const Run& run, Converter& converter, const Abandoned& abandoned);

  libav::Owned<libav::Context> release_decoder() { return std::move(decoder_); }

  int64_t pictures = 0;      // in the last run
  bool can_carry_on = true;  // it has, or can still decode, the rest of its continuation's group of pictures

 private:
  void feed_packets(const Abandoned& abandoned);
  void drain();
  void send(const RunPacket& packet);
  void send(const libav::Packet* packet, int64_t number);
  void check(int result, int64_t number) const;
  void receive(libav::Owned<libav::Frame> frame);
  std::optional<int64_t> first_unsettled() const;

  libav::UnfinishedPictures unfinished_;
  libav::Owned<libav::Context> decoder_;
  const int64_t threads_;
  const int64_t racing_threads_;  // H.264's threads if it has several, or else zero; see drain()
  const int64_t group_stop_;      // for a continuation, the first packet that none of its group's frames needs
  PictureReader reader_;
  bool is_new_ = true;
  std::set<int64_t> may_fail_;
  std::set<int64_t> awaited_;  // packets whose pictures have yet to come out, and so to tell whether they are damaged
  std::vector<libav::Owned<libav::Frame>> early_;  // pictures that came out after the last one that a run wanted

  const Run* run_ = nullptr;
  Conversions* conversions_ = nullptr;
  std::map<int64_t, std::vector<Target>> targets_;  // by packet; those still to be written
  int64_t last_wanted_ = 0;
};

}  // namespace torchvid
