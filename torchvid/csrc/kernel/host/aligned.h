#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace torchvid::host {

inline constexpr int kCacheLine = 64;

constexpr int64_t round_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// An array of zeros that starts on a cache line. A vector that straddles two lines costs two loads or stores.
template <typename T>
class Aligned {
 public:
  explicit Aligned(size_t count = 0) : lines_((count + kPerLine - 1) / kPerLine) {}

  T* data() { return reinterpret_cast<T*>(lines_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(lines_.data()); }

  static constexpr int kPerLine = kCacheLine / sizeof(T);

 private:
  struct alignas(kCacheLine) Line {
    T values[kPerLine];
  };
  std::vector<Line> lines_;
};

}  // namespace torchvid::host
