// Makes a decoder own up to slices that it gave up on. FFmpeg's VP8 decoder stops a picture when a partition runs out,
// drops the error, and goes on with the rest of the picture as its memory had it.
#pragma once

#include <atomic>

#include "libav/libav.h"

namespace torchvid::libav {

// Makes the decoder's slices known to an UnfinishedPictures. The context must not be open yet.
void intercept_slices(Context* context);

// What a decoder has left unfinished. A mark on the picture would not do: a hidden one never comes out, and an
// animation's comes out only as a part of the canvas. It must outlive the decoder, whose threads write to it.
class UnfinishedPictures {
 public:
  void watch(Context* context);
  void add(int64_t pts);

  // The pts of the first such picture, or INT64_MAX. It is final up to the last picture that has come out.
  int64_t first() const { return first_; }

 private:
  std::atomic<int64_t> first_ = INT64_MAX;
};

}  // namespace torchvid::libav
