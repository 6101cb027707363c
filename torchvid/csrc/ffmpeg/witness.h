#pragma once

#include "index/table.h"
#include "libav/slices.h"

namespace torchvid {

// A second decoder, for a tool that decodes with PyAV. Nothing can make PyAV's report an unfinished picture.
class Witness {
 public:
  // Null for a codec that leaves no such pictures.
  static std::shared_ptr<Witness> for_stream(std::shared_ptr<const Table> table, int64_t width, int64_t height);

  // Takes a run's packets in turn, and throws for an unfinished picture. Other errors are for PyAV's decoder to report.
  void examine(Bytes packet, int64_t number);

 private:
  std::shared_ptr<const Table> table_;
  libav::UnfinishedPictures unfinished_;
  libav::Owned<libav::Context> decoder_;
};

}  // namespace torchvid
