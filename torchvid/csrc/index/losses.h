// Frames that a damaged file has lost. Each still takes up an index, so that later frames keep their own.
#pragma once

#include "index/survey.h"

namespace torchvid {

// Renumbers the table's frames: frame i becomes frame places[i], of `count` in all. `places` must never decrease. Each
// new frame in between points at a neighbour's packet. The caller sets the times.
void spread_frames(Table& table, const Numbers& places, int64_t count);

// Adds the frames that the timestamps show to be lost, and a fault for each loss and for damage that the survey met.
void account_for_losses(const Survey& survey, Table& table);

}  // namespace torchvid
