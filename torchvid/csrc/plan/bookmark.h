#pragma once

#include "plan/run.h"

namespace torchvid {

// Where one reader of a video has got to. A request for frames just after its last ones carries on from the same
// decoder. It takes one request at a time.
class Bookmark : public std::enable_shared_from_this<Bookmark> {
 public:
  // Each holds a decoder, and a dataset may keep hundreds of videos open.
  static constexpr size_t kMaxContinuations = 32;

  // The decoder for a request of `count` frames within `frames`, or null if the request should be planned afresh. There
  // is one only if they lie ahead of the last request, in one group of pictures. `reads_on` promises that the next
  // request will be for the frames that follow, so a decoder is worth keeping even without an earlier request.
  std::shared_ptr<Continuation> follow(const std::shared_ptr<const Table>& table, Range frames, int64_t count,
                                       bool reads_on);

  bool holds_decoder() const;

 private:
  void keep(std::shared_ptr<Continuation> continuation, bool is_new);

  std::shared_ptr<const Table> table_;
  std::optional<int64_t> last_frame_;
  std::shared_ptr<Continuation> continuation_;  // under BriefLock
};

}  // namespace torchvid
