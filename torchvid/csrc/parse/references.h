// Follows reference pictures through slice headers, above all to notice that one has been lost. FFmpeg's H.264 decoder
// and NVDEC both put another picture in its place without reporting it.
#pragma once

#include "parse/coded_frames.h"
#include "parse/parameter_sets.h"

namespace torchvid {

// Reference pictures are numbered in turn, so a gap in the numbers shows a loss (ITU-T H.264, 7.4.3).
class H264References {
 public:
  struct Slice {
    uint32_t type, frame_number;
    bool is_idr, is_reference, is_field;
  };

  struct Findings {
    bool follows_loss = false;
    bool restarts_counts = false;  // memory_management_control_operation 5 starts frame numbers and order counts anew
  };

  // `rest` is the slice's header from just after pic_order_cnt_lsb, or from where that would be.
  Findings take(const Slice& slice, const SequenceSet& sequence, const PictureSet& picture, BitReader rest);
  void forget() { last_number_.reset(); }

 private:
  std::optional<uint32_t> last_number_;
};

// Each picture lists all those that a decoder must hold (ITU-T H.265, 8.3.2).
class HevcReferences {
 public:
  struct Slice {
    int64_t order;
    bool is_entry, is_idr;
    bool is_anchor;  // the order counts of the pictures after it are derived from its own (8.3.1)
  };

  struct Findings {
    bool lacks_reference = false;
    std::optional<CodedFrame> frame;  // without its bytes
  };

  // `rest` is the slice's header from just after slice_pic_order_cnt_lsb.
  Findings take(const Slice& slice, const SequenceSet& sequence, BitReader rest);
  void forget() { held_.clear(); }

 private:
  // HEVC names pictures by their order counts, so the slots are our own. Each picture takes the lowest free one.
  struct Held {
    int64_t order;
    SlotMask slot;
  };

  std::vector<Held> held_;  // empty until an entry has been seen
};

}  // namespace torchvid
