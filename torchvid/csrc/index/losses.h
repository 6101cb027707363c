// Frames that a file should have and does not. They keep their indices, so that the others keep theirs.
#pragma once

#include "index/survey.h"

namespace torchvid {

// Gives the table `count` frames, of which each that it has now takes its entry of `places`, which never decrease.
// Those in between borrow a neighbour's packet. The caller sets the times.
void spread_frames(Table& table, const Numbers& places, int64_t count);

// Adds the frames that the timestamps show to be lost, and a fault for each loss and for damage that the survey met.
void account_for_losses(const Survey& survey, Table& table);

}  // namespace torchvid
