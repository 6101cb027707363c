// Reads local files and memory. Python reads all else, and takes over at any failure, which it retries or explains.
#pragma once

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

// A video as the user gave it, and where its bytes are if that needs no asking.
struct Source {
  Object object;
  std::string path;
  std::optional<Span> member;  // of the tar at `path`
  std::optional<HeldBytes> memory;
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

class Descriptor;

// Any thread may read it, also in a forked child.
class File {
 public:
  // `briefly` says that it is opened for one request, which may then hold a small file object's bytes in memory.
  File(Source source, bool briefly, const Abandoned& abandoned);

  // Closes the descriptor if the process holds many. Each read then opens the file again.
  void spare_descriptor();

  Pieces read(std::span<const Span> spans, const Abandoned& abandoned) const;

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
