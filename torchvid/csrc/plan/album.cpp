#include "plan/album.h"

#include <algorithm>

#include "libav/libav.h"
#include "process.h"

namespace torchvid {
namespace {

int64_t shrunk(int64_t side, int64_t shift) { return (side + (int64_t{1} << shift) - 1) >> shift; }

}  // namespace

int64_t picture_bytes(const PictureFormat& format) {
  const libav::PixelFormat& layout = libav::layout_of(libav::api().find_format(format.pixel_format.c_str()));
  const int64_t chroma = shrunk(format.width, layout.chroma_shift_x) * shrunk(format.height, layout.chroma_shift_y);
  const bool is_grey = layout.component_count < 3 && !format.is_rgb;
  return (format.width * format.height + (is_grey ? 0 : 2 * chroma)) * (format.depth > 8 ? 2 : 1);
}

void Album::keep(int64_t packet, const Picture& picture, const Colour& colour) {
  Picture copy = picture;
  int64_t rows[3] = {}, size = 0;
  for (int plane = 0; plane < 3 && picture.planes[plane]; ++plane) {
    copy.pitches[plane] = shrunk(picture.width, plane ? picture.chroma_shift_x : 0) * (picture.depth > 8 ? 2 : 1);
    rows[plane] = shrunk(picture.height, plane ? picture.chroma_shift_y : 0);
    size += rows[plane] * copy.pitches[plane];
  }
  uint8_t* to;
  if (const BriefLock lock; true) {
    if (pictures_.contains(packet) || size > capacity_ - used_) return;
    if (!memory_) memory_.reset(new uint8_t[capacity_]);
    to = &memory_[used_], used_ += size;
  }
  for (int plane = 0; plane < 3 && picture.planes[plane]; ++plane) {
    copy.planes[plane] = to;
    for (int64_t row = 0; row < rows[plane]; ++row) {
      to = std::copy_n(picture.planes[plane] + row * picture.pitches[plane], copy.pitches[plane], to);
    }
  }
  const BriefLock lock;
  pictures_[packet] = {copy, colour};
}

const KeptPicture* Album::find(int64_t packet) const {
  const auto found = pictures_.find(packet);
  return found == pictures_.end() ? nullptr : &found->second;
}

}  // namespace torchvid
