// Notices from slice headers that a reference picture has been lost. FFmpeg's H.264 decoder and NVDEC both put another
// picture in its place without a word.
#pragma once

#include "parse/parameter_sets.h"

namespace torchvid {

// Reference pictures are numbered in turn (ITU-T H.264, 7.4.3).
class H264References {
 public:
  struct Slice {
    uint32_t type, frame_number;
    bool is_idr, is_reference, is_field;
  };

  // `rest` is the slice's header from just after pic_order_cnt_lsb, or from where that would be.
  bool follows_loss(const Slice& slice, const SequenceSet& sequence, const PictureSet& picture, BitReader rest);
  void forget() { last_number_.reset(); }

 private:
  std::optional<uint32_t> last_number_;
};

// Each picture lists all those that a decoder must hold (ITU-T H.265, 8.3.2).
class HevcReferences {
 public:
  // `rest` is the slice's header from just after slice_pic_order_cnt_lsb.
  bool lacks_any(int64_t order, bool is_entry, bool is_idr, const SequenceSet& sequence, BitReader rest);
  void forget() { held_.clear(); }

 private:
  std::vector<int64_t> held_;  // their order counts; none until an entry has been seen
};

}  // namespace torchvid
