// The files of a torchvid.ImageSequence. Each is opened only when its frame is wanted.
#pragma once

#include "storage/file.h"

namespace torchvid {

// The most that a decoder takes at once, and twice the largest picture without compression.
inline constexpr int64_t kMaxImageBytes = (1 << 30) - 1;

class ImageFiles {
 public:
  // Lists the folder, if that is all that the source names.
  ImageFiles(Source source, const Abandoned& abandoned);

  int64_t size() const;
  // Within the folder, or the path that the user gave. Empty if only Python knows it.
  std::string name(int64_t frame) const;

  // The whole file, as one piece. If it `may_lack`, a file that is missing or empty gives none.
  Pieces read(int64_t frame, bool may_lack, const Abandoned& abandoned) const;

  bool is_remote() const { return sequence_.is_remote; }

 private:
  Object object_;
  Sequence sequence_;
};

}  // namespace torchvid
