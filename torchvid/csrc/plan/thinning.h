// Leaves out the coded frames that no wanted frame refers to, directly or through others.
//
// What remains is a valid stream: every reference of every remaining frame is there. An AV1 packet may lose the frame
// that it shows and keep hidden ones, which then belong to the temporal unit of the next packet that shows a frame.
#pragma once

#include <span>

#include "parse/coded_frames.h"
#include "parse/readers.h"

namespace torchvid {

struct Candidate {
  RunPacket packet;
  CodedFrames frames;
  bool is_wanted;  // its picture must be shown
};

// The packets that remain, which are all of them unless each has its `frames`. The candidates must lie in turn at the
// end of `payload`, which shrinks with them. If the decoder `carries_on` afterwards, it may need any of its slots.
std::vector<RunPacket> thin_out(std::vector<Candidate> candidates, bool carries_on, Buffer& payload);

}  // namespace torchvid
