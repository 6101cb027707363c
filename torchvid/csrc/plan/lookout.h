// Finds out about a packet what only the packets before it, back to its entry, can show.
#pragma once

#include "index/table.h"
#include "parse/inspector.h"
#include "parse/tiles.h"

namespace torchvid {

class Lookout {
 public:
  struct Finding {
    int64_t flags = 0;   // kLacksReference, kSuspect or neither
    CodedFrames frames;  // in AV1
  };

  // With `carries_on`, it serves the successive requests of one kept decoder. They read some packets twice, so it
  // remembers its findings. It also tracks references itself, since each request's own inspector starts in the middle
  // of a group of pictures and cannot see that one is lost.
  Lookout(const Stream& stream, Bytes headers, bool carries_on)
      : tiles_(make_tile_checker(stream.codec, headers)), carries_on_(carries_on) {
    if (carries_on && has_parameter_sets(stream.codec))
      inspector_ = make_inspector(stream.codec, stream.length_size, headers);
  }

  // `position` counts the packets since the entry.
  Finding see(size_t position, Bytes packet) {
    if (position < findings_.size()) return findings_[position];
    Finding finding;
    if (Buffer payload; inspector_) finding.flags = inspector_->inspect(packet, payload).flags & kLacksReference;
    if (tiles_) finding = {tiles_->is_plausible(packet) ? 0 : int64_t{kSuspect}, tiles_->frames};
    if (carries_on_) findings_.push_back(finding);
    return finding;
  }

 private:
  std::unique_ptr<TileChecker> tiles_;
  std::unique_ptr<Inspector> inspector_;
  bool carries_on_;
  std::vector<Finding> findings_;
};

}  // namespace torchvid
