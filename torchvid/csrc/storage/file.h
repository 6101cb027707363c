// Reads local files and memory. Python reads all else, and takes over at any failure, which it retries or explains.
#pragma once

#include <array>
#include <optional>

#include "failure.h"
#include "packets.h"
#include "parse/readers.h"

namespace torchvid {

// Memory of Python's.
struct HeldBytes {
  Bytes bytes;
  Object owner;
};

// Files that are called `before`, a number of at least so many digits, and `after`.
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

// A video as the user gave it, and where its bytes are if that needs no asking.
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

// Whether the system could take it for one.
inline bool is_path(const std::string& text) { return !text.empty() && text.find('\0') == text.npos; }

// As one piece, or nothing if anything stands in the way.
std::optional<Pieces> read_local_file(const std::string& path, int64_t max_size);

class Descriptor;

// Any thread may read it, also in a forked child.
class File {
 public:
  // `briefly` says that it is opened for one request, which may then hold a small file object's bytes in memory.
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

// A file, for as long as one task wants it.
struct Access {
  Pieces read(int64_t offset, int64_t size) const {
    const Span span{offset, size};
    return file.read({&span, 1}, abandoned);
  }

  const File& file;
  const Abandoned& abandoned;
};

}  // namespace torchvid
