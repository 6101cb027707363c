#pragma once

#include "plan/run.h"

namespace torchvid {

// Where one reader of a video has got to. A request for frames just after its last ones carries on from the same
// decoder. It takes one request at a time.
class Bookmark {
 public:
  // Each holds a decoder, and a dataset may keep hundreds of videos open.
  static constexpr size_t kMaxContinuations = 32;
  // Beyond this many frames, several new decoders that work in parallel finish sooner than the one that was kept.
  static constexpr int64_t kMaxCarriedFrames = 128;

  Bookmark() = default;
  Bookmark(const Bookmark&) = delete;
  ~Bookmark() { release(); }

  // The decoder for a request of `count` frames within `frames`, or null if the request should be planned afresh. There
  // is one only if they lie ahead of the last request, in one group of pictures. `reads_on` promises that the next
  // request will be for the frames that follow, so a decoder is worth keeping even without an earlier request.
  std::shared_ptr<Continuation> follow(const std::shared_ptr<const Table>& table, Range frames, int64_t count,
                                       bool reads_on);

  bool holds_decoder() const;

 private:
  // If too many bookmarks then hold a decoder, the one that has been idle longest loses its own.
  void keep(std::shared_ptr<Continuation> continuation);
  std::shared_ptr<Continuation> release();

  std::shared_ptr<const Table> table_;
  std::optional<int64_t> last_frame_;
  std::shared_ptr<Continuation> continuation_;  // under BriefLock
};

}  // namespace torchvid
