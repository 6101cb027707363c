#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace torchvid {

// Bytes of a file if they are in the page cache, and the file still has this size and time. It never waits for
// storage, so Python need not give up the GIL, which would cost more than a read of a few packets does.
inline std::optional<std::vector<uint8_t>> read_if_cached(int descriptor, int64_t offset, int64_t size,
                                                          int64_t file_size, int64_t modified_ns) {
#ifdef RWF_NOWAIT
  std::vector<uint8_t> bytes(size);
  const iovec target{bytes.data(), bytes.size()};
  struct stat status;
  if (preadv2(descriptor, &target, 1, offset, RWF_NOWAIT) == size && fstat(descriptor, &status) == 0 &&
      status.st_size == file_size && status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec == modified_ns) {
    return bytes;
  }
#endif
  return std::nullopt;
}

}  // namespace torchvid
