// Reads local files and memory without Python. Every other source is read by Python, through errands. So is a local
// file whenever a system call fails, since Python has the rules for retrying and the error messages.
#pragma once

#include <array>
#include <optional>

#include "failure.h"
#include "packets.h"
#include "parse/readers.h"

namespace torchvid {

// Bytes that belong to a Python object, with a reference that keeps it alive.
struct HeldBytes {
  Bytes bytes;
  Object owner;
};

// The names of `count` files: `before`, a number from `first` on that is padded with zeros to `digits`, and `after`.
struct Numbering {
  std::string before;
  int64_t digits;
  std::string after;
  int64_t first, count;
};

// A torchvid.ImageSequence: a list of files, numbered files in a folder, or all the images of a folder.
struct Sequence {
  std::optional<std::string> folder;  // like each of the paths, it is empty unless it is local
  std::vector<std::string> paths;
  std::optional<Numbering> numbering;
  std::array<int64_t, 2> rate;  // frames, and the seconds that they take
  bool is_remote;
};

// A video as the user gave it (`object`). The other fields say where its bytes are, if native code can read them
// without Python. Mirrored by torchvid.sources.opening.locate.
struct Source {
  Object object;
  std::string path;
  std::optional<Span> member;  // of the tar at `path`
  std::optional<HeldBytes> memory;
  std::optional<Sequence> sequence;
};

// Python's answer to Errand::kOpen.
struct ForeignFile {
  Object reader;
  int64_t size = 0;
  std::string identity;
  bool is_remote = false;
  int descriptor = -1;  // the reader's own, if reading that gives the same bytes
  std::optional<HeldBytes> memory;
};

// Stretches of a file, in memory that this object keeps alive.
struct Pieces {
  std::vector<Bytes> each;
  std::shared_ptr<void> owner;
};

// Whether `text` may be passed to the system as a path. A NUL would cut it short, so that it named another file.
inline bool is_path(const std::string& text) { return !text.empty() && text.find('\0') == text.npos; }

// The whole file as one piece. Nothing if it is empty, too large or unreadable; the caller then asks Python why.
std::optional<Pieces> read_local_file(const std::string& path, int64_t max_size);

class Descriptor;

// An open source. Any thread may read it, also in a forked child.
class File {
 public:
  // `briefly` says that it serves one request only. A small file object is then read into memory in one go.
  File(Source source, bool briefly, const Abandoned& abandoned);

  // Closes the descriptor if the process holds many. Each read then opens the file again.
  void spare_descriptor();

  Pieces read(std::span<const Span> spans, const Abandoned& abandoned) const;
  // As one piece. A remote file is fetched only once.
  Pieces read_whole(const Abandoned& abandoned) const;

  // A torchvid.sources.Reader of the same bytes.
  Object reader(const Abandoned& abandoned) const;

  // Throws if a local file has been written since it was opened.
  void require_unchanged() const;

  int64_t size = 0;
  std::string identity;  // changes when the content does; empty if nothing about the file may be cached
  bool is_remote = false;

 private:
  bool open_locally();
  std::shared_ptr<Descriptor> descriptor() const;
  void require_unchanged(const Descriptor& descriptor) const;

  Source source_;
  std::shared_ptr<Descriptor> descriptor_;
  std::optional<std::pair<int64_t, int64_t>> stamp_;  // a local file's size and time of writing
  mutable Object reader_;                             // under BriefLock
  mutable Pieces whole_;                              // likewise
};

// A file, with the flag that cancels the task that is reading it.
struct Access {
  Pieces read(int64_t offset, int64_t size) const {
    const Span span{offset, size};
    return file.read({&span, 1}, abandoned);
  }

  const File& file;
  const Abandoned& abandoned;
};

}  // namespace torchvid
