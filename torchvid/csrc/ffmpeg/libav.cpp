#include "ffmpeg/libav.h"

#include "symbols.h"

namespace torchvid::libav {
namespace {

Api bound;

}  // namespace

const Api& api() { return bound; }

bool adopt(const char* library_path, const Context* context, Frame* keyframe, int64_t pts) {
  const Symbols bind(library_path);
  bind(bound.send_packet, "avcodec_send_packet");
  bind(bound.receive_frame, "avcodec_receive_frame");
  bind(bound.allocate_packet, "av_packet_alloc");
  bind(bound.size_packet, "av_new_packet");
  bind(bound.add_side_data, "av_packet_new_side_data");
  bind(bound.free_packet, "av_packet_free");
  bind(bound.allocate_frame, "av_frame_alloc");
  bind(bound.copy_frame_properties, "av_frame_copy_props");
  bind(bound.free_frame, "av_frame_free");
  bind(bound.describe_format, "av_pix_fmt_desc_get");
  bind(bound.find_format, "av_get_pix_fmt");
  bind(bound.describe_error, "av_strerror");
  bind(bound.allocate_scaler, "sws_alloc_context");
  bind(bound.scale_frame, "sws_scale_frame");
  bind(bound.free_scaler, "sws_freeContext");
  bind(bound.context_class, "avcodec_get_class");
  const bool is_decoder = context && *reinterpret_cast<const void* const*>(context) == bound.context_class();
  if (!is_decoder || !keyframe || keyframe->pts != pts || keyframe->flags != Frame::kKey) return false;
  keyframe->decode_errors = 1;
  return true;
}

}  // namespace torchvid::libav
