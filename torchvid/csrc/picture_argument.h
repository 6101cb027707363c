// The arguments that both libraries' convert ops share. They come as integer lists, which cost Python less than
// tensors do once per picture.
#pragma once

#include <cstring>

#include "kernel/records.h"
#include "tensors.h"

namespace torchvid {

inline Picture picture_from(const std::vector<int64_t>& fields) {
  Picture picture;
  STD_TORCH_CHECK(fields.size() * sizeof(int64_t) == sizeof(picture), "expected the fields of one picture");
  std::memcpy(&picture, fields.data(), sizeof(picture));
  return picture;
}

// `pairs` alternates an index into `views` and an address.
inline std::vector<Target> targets_from(const Tensor& views, const std::vector<int64_t>& pairs) {
  const auto all = records<View>(views);
  std::vector<Target> targets;
  for (size_t i = 0; i + 1 < pairs.size(); i += 2) {
    STD_TORCH_CHECK(static_cast<size_t>(pairs[i]) < all.size(), "no such view");
    targets.push_back({&all[pairs[i]], reinterpret_cast<void*>(pairs[i + 1])});
  }
  return targets;
}

}  // namespace torchvid
