// Finds what is wrong with a packet that only the packets before it, back to its entry, can show.
#pragma once

#include "index/table.h"
#include "parse/inspector.h"
#include "parse/tiles.h"

namespace torchvid {

class Lookout {
 public:
  // One that `carries_on` serves several requests, whose packets overlap. Their own inspectors start in the middle of a
  // group of pictures, so it has one too.
  Lookout(const Stream& stream, Bytes headers, bool carries_on)
      : tiles_(make_tile_checker(stream.codec, headers)), carries_on_(carries_on) {
    if (carries_on && has_parameter_sets(stream.codec))
      inspector_ = make_inspector(stream.codec, stream.length_size, headers);
  }

  // kLacksReference, kSuspect or neither, for the packet that is so many after its entry.
  int64_t see(size_t position, Bytes packet) {
    if (position < findings_.size()) return findings_[position];
    Buffer payload;
    const int64_t flags = inspector_ ? inspector_->inspect(packet, payload).flags & kLacksReference
                                     : (tiles_ && !tiles_->is_plausible(packet)) * kSuspect;
    if (carries_on_) findings_.push_back(flags);
    return flags;
  }

 private:
  std::unique_ptr<TileChecker> tiles_;
  std::unique_ptr<Inspector> inspector_;
  bool carries_on_;
  Numbers findings_;
};

}  // namespace torchvid
