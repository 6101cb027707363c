#pragma once

#include <functional>

#include "storage/file.h"

namespace torchvid {

// Calls `visit` with the body of the moov box, if the file is an MP4 that has one in an ordinary place.
void visit_moov(const Access& access, const std::function<void(Bytes)>& visit);

}  // namespace torchvid
