#include "storage/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "process.h"
#include "storage/errands.h"

namespace torchvid {
namespace {

// A batch may have thousands of files, and a process is often allowed only 1,024 descriptors.
constexpr int kAmpleDescriptors = 256;
std::atomic<int> open_descriptors = 0;

int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000ull + time.tv_nsec; }

// The size and mtime, which show that a file has been rewritten. ctime would also move on a rename, a link or a chmod.
std::pair<int64_t, int64_t> stamp_of(const struct stat& status) {
  return {status.st_size, nanoseconds(status.st_mtim)};
}

[[noreturn]] void throw_changed() { throw Failure{Failure::kChanged, "the file was rewritten after it was opened"}; }

}  // namespace

class Descriptor {
 public:
  explicit Descriptor(int number) : number(number) { ++open_descriptors; }
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { close(number), --open_descriptors; }

  static std::shared_ptr<Descriptor> own(int number) {
    return number < 0 ? nullptr : std::make_shared<Descriptor>(number);
  }

  // Without O_NONBLOCK, opening a FIFO waits for a writer. Regular files ignore the flag.
  static std::shared_ptr<Descriptor> open(const std::string& path) {
    return is_path(path) ? own(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) : nullptr;
  }

  bool fill(uint8_t* memory, int64_t offset, int64_t size) const {
    for (ssize_t count; size > 0; memory += count, offset += count, size -= count) {
      if ((count = pread(number, memory, size, offset)) <= 0) return false;
    }
    return true;
  }

  const int number;
};

std::optional<Pieces> read_local_file(const std::string& path, int64_t max_size) {
  const auto file = Descriptor::open(path);
  struct stat before, after;
  if (!file || fstat(file->number, &before) != 0 || !S_ISREG(before.st_mode)) return std::nullopt;
  const int64_t size = before.st_size;
  if (size == 0 || size > max_size) return std::nullopt;
  const std::shared_ptr<uint8_t[]> memory(new uint8_t[size]);
  if (!file->fill(memory.get(), 0, size) || fstat(file->number, &after) != 0) return std::nullopt;
  if (stamp_of(after) != stamp_of(before)) return std::nullopt;
  return Pieces{{Bytes(memory.get(), size)}, memory};
}

File::File(Source source, bool briefly, const Abandoned& abandoned) : source_(std::move(source)) {
  if (source_.memory) size = source_.memory->bytes.size();
  if (size > 0 || ((descriptor_ = Descriptor::open(source_.path)) && open_locally())) return;
  auto opened =
      of_this_process<Errands>().ask<ForeignFile>({Errand::kOpen, {source_.object}, {-1, briefly}}, abandoned);
  source_ = {.object = source_.object, .memory = std::move(opened.memory)};
  reader_ = opened.reader;
  descriptor_ = Descriptor::own(opened.descriptor < 0 ? -1 : fcntl(opened.descriptor, F_DUPFD_CLOEXEC, 0));
  if (descriptor_ && open_locally()) return;
  descriptor_ = nullptr;
  size = opened.size, identity = opened.identity, is_remote = opened.is_remote;
}

bool File::open_locally() {
  struct stat status;
  if (fstat(descriptor_->number, &status) != 0 || !S_ISREG(status.st_mode)) return false;
  const Span span = source_.member.value_or(Span{0, status.st_size});
  if (span.offset < 0 || span.size <= 0 || span.size > status.st_size - span.offset) return false;
  size = span.size, stamp_ = stamp_of(status);
  const int64_t facts[] = {int64_t(status.st_dev),
                           int64_t(status.st_ino),
                           stamp_->first,
                           stamp_->second,
                           nanoseconds(status.st_ctim),
                           span.offset,
                           span.size};
  identity.assign(reinterpret_cast<const char*>(facts), sizeof(facts));
  return true;
}

void File::spare_descriptor() {
  if (open_descriptors <= kAmpleDescriptors) return;
  descriptor_ = nullptr;
  if (!source_.path.empty()) reader_ = {};
}

std::shared_ptr<Descriptor> File::descriptor() const {
  return descriptor_ ? descriptor_ : Descriptor::open(source_.path);
}

Pieces File::read(std::span<const Span> spans, const Abandoned& abandoned) const {
  throw_if(abandoned);
  int64_t total = 0;
  for (const Span& span : spans) {
    if (span.offset < 0 || span.size < 0 || span.size > size - span.offset) {
      const std::string needed = std::to_string(span.offset + span.size);
      throw Failure{Failure::kTruncated, needed + " bytes are needed but it has only " + std::to_string(size)};
    }
    total += span.size;
  }
  Pieces pieces;
  if (source_.memory) {
    for (const Span& span : spans) pieces.each.push_back(source_.memory->bytes.subspan(span.offset, span.size));
    pieces.owner = source_.memory->owner.held;
    return pieces;
  }
  if (const auto local = descriptor()) {
    const std::shared_ptr<uint8_t[]> memory(new uint8_t[total]);
    for (uint8_t* next = memory.get(); const Span& span : spans) {
      if (!local->fill(next, (source_.member ? source_.member->offset : 0) + span.offset, span.size)) break;
      pieces.each.emplace_back(next, span.size), next += span.size;
    }
    require_unchanged(*local);  // after the read, so that a write which raced with it is seen
    pieces.owner = memory;
    if (pieces.each.size() == spans.size()) return pieces;
  }
  Errand errand{Errand::kRead, {reader(abandoned)}};
  for (const Span& span : spans) errand.numbers.insert(errand.numbers.end(), {span.offset, span.size});
  pieces = of_this_process<Errands>().ask<Pieces>(std::move(errand), abandoned);
  const auto size_of = [](const auto& bytes) { return std::ssize(bytes); };
  if (!std::ranges::equal(pieces.each, spans, {}, size_of, &Span::size)) throw_changed();
  require_unchanged();
  return pieces;
}

Pieces File::read_whole(const Abandoned& abandoned) const {
  if (const BriefLock lock; whole_.owner) return whole_;
  const Pieces whole = Access{*this, abandoned}.read(0, size);
  if (const BriefLock lock; is_remote && !whole_.owner) whole_ = whole;
  return whole;
}

Object File::reader(const Abandoned& abandoned) const {
  if (const BriefLock lock; reader_.held) return reader_;
  const auto local = descriptor();
  const Errand errand{Errand::kOpen, {source_.object}, {local ? local->number : -1, false}, local};
  const auto opened = of_this_process<Errands>().ask<ForeignFile>(errand, abandoned);
  if (opened.size != size) throw_changed();
  require_unchanged();
  // A reader holds a descriptor of its own, so it is not kept once spare_descriptor() has given up ours.
  if (const BriefLock lock; descriptor_ && !reader_.held) reader_ = opened.reader;
  return opened.reader;
}

void File::require_unchanged() const {
  if (const auto local = descriptor()) require_unchanged(*local);
}

// If fstat fails then so do reads, and Python's reader, which takes over, makes the same check.
void File::require_unchanged(const Descriptor& descriptor) const {
  struct stat status;
  if (fstat(descriptor.number, &status) == 0 && stamp_of(status) != stamp_) throw_changed();
}

}  // namespace torchvid
