#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

namespace torchvid {

// Fills `into` with a file's bytes at these offsets and sizes, back to back, and returns whether it could: they must be
// in the page cache, and the file must still have this size and time. It never waits for storage, so for a few packets
// Python need not give up the GIL, which would cost more than the read does.
inline int64_t read_if_cached(int descriptor, std::vector<std::tuple<int64_t, size_t>> ranges, std::span<uint8_t> into,
                              int64_t file_size, int64_t modified_ns) {
#ifdef RWF_NOWAIT
  for (const auto& [offset, size] : ranges) {
    const iovec target{into.data(), size};
    if (size > into.size() || preadv2(descriptor, &target, 1, offset, RWF_NOWAIT) != static_cast<ssize_t>(size)) {
      return false;
    }
    into = into.subspan(size);
  }
  struct stat status;
  return fstat(descriptor, &status) == 0 && status.st_size == file_size &&
         status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec == modified_ns;
#else
  return false;
#endif
}

}  // namespace torchvid
