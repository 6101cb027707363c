#pragma once

#include "index/survey.h"

namespace torchvid {

// The points in a surveyed stream at which its format, its headers or its palette change.
std::vector<Setup> find_setups(const Survey& survey, const Access& access);

}  // namespace torchvid
