// The files of a torchvid.ImageSequence. Each is opened only when its frame is wanted.
#pragma once

#include "storage/file.h"

namespace torchvid {

// The largest packet that a decoder is given. It is twice the size of the largest allowed picture, uncompressed.
inline constexpr int64_t kMaxImageBytes = (1 << 30) - 1;

class ImageFiles {
 public:
  // Lists the folder, if that is all that the source names.
  ImageFiles(Source source, const Abandoned& abandoned);

  int64_t size() const;
  // The file's name within the folder, or the path that the user listed. Empty for a listed URL.
  std::string name(int64_t frame) const;

  // The whole file, as one piece. A file that is missing or empty throws, or with `may_lack` gives no piece.
  Pieces read(int64_t frame, bool may_lack, const Abandoned& abandoned) const;

  bool is_remote() const { return sequence_.is_remote; }

 private:
  Object object_;
  Sequence sequence_;
};

}  // namespace torchvid
