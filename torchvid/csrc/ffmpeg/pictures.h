#pragma once

#include "kernel/records.h"
#include "libav/libav.h"

namespace torchvid {

// Presents decoded frames to the kernel. A frame that it cannot read in place is first unpacked into planes.
class PictureReader {
 public:
  // What the views' colour matrices expect.
  PictureReader(int64_t depth, bool is_rgb) : depth_(depth), is_rgb_(is_rgb) {}

  // The result points into `frame`, or into this object until the next call.
  Picture read(libav::Frame& frame);

 private:
  bool is_readable(const libav::PixelFormat& format) const;
  const libav::Frame& unpack(libav::Frame& frame, const libav::PixelFormat& format);
  libav::Owned<libav::Frame> convert(const libav::Frame& frame, const std::string& name);

  int64_t depth_;
  bool is_rgb_;
  libav::Owned<libav::Scaler> scaler_;
  libav::Owned<libav::Frame> unpacked_;
};

}  // namespace torchvid
