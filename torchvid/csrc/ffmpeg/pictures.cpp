#include "ffmpeg/pictures.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace torchvid {
namespace {

using libav::api;
using libav::PixelFormat;

int colour_planes(const PixelFormat& format) { return format.component_count < 3 ? 1 : 3; }

const PixelFormat& format_of(const libav::Frame& frame) { return libav::layout_of(frame.format); }

}  // namespace

bool PictureReader::is_readable(const PixelFormat& format) const {
  const auto fills_its_plane = [&](const auto& component) {
    return component.depth == depth_ && component.step == (depth_ > 8 ? 2 : 1) && component.shift == 0;
  };
  return !(format.flags & PixelFormat::kExotic) && (format.flags & PixelFormat::kRgb ? is_rgb_ : !is_rgb_) &&
         std::all_of(format.components, format.components + colour_planes(format), fills_its_plane);
}

// The tags and the chroma sampling stay as they are, so that swscale only moves samples.
const libav::Frame& PictureReader::unpack(libav::Frame& frame, const PixelFormat& format) {
  // swscale would take each field apart, and fails on the empty second field of an interlaced PNG with one row.
  frame.flags &= ~libav::Frame::kInterlaced;
  const char* sampling = format.chroma_shift_x != 1 ? "yuv444p" : format.chroma_shift_y ? "yuv420p" : "yuv422p";
  const std::string name = (is_rgb_                      ? "gbrp"
                            : colour_planes(format) == 1 ? "gray"
                                                         : sampling) +
                           (depth_ > 8 ? std::to_string(depth_) + "le" : "");
  // Only on the way to packed RGB does swscale stretch samples of fewer than 8 bits, so that white stays white.
  const bool is_shallow =
      format.flags & PixelFormat::kRgb && !(format.flags & PixelFormat::kBayer) && format.components[0].depth < 8;
  unpacked_ = is_shallow ? convert(*convert(frame, "rgb24"), name) : convert(frame, name);
  return *unpacked_;
}

libav::Owned<libav::Frame> PictureReader::convert(const libav::Frame& frame, const std::string& name) {
  if (!scaler_) scaler_ = libav::own(api().allocate_scaler());
  auto result = libav::own(api().allocate_frame());
  result->width = frame.width, result->height = frame.height, result->format = api().find_format(name.c_str());
  if (result->format < 0 || api().copy_frame_properties(result.get(), &frame) < 0 ||
      api().scale_frame(scaler_.get(), result.get(), &frame) < 0) {
    throw std::domain_error(std::string("its ") + format_of(frame).name + " pixels cannot be converted");
  }
  return result;
}

Picture PictureReader::read(libav::Frame& decoded) {
  const libav::Frame& frame = is_readable(format_of(decoded)) ? decoded : unpack(decoded, format_of(decoded));
  const PixelFormat& format = format_of(frame);
  Picture picture{.width = frame.width,
                  .height = frame.height,
                  .chroma_shift_x = format.chroma_shift_x,
                  .chroma_shift_y = format.chroma_shift_y,
                  .chroma_step = 1,
                  .depth = depth_};
  std::copy_n(frame.planes, colour_planes(format), picture.planes);
  std::copy_n(frame.pitches, colour_planes(format), picture.pitches);
  return picture;
}

}  // namespace torchvid
