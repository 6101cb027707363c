#include "libav/libav.h"

#include "symbols.h"

namespace torchvid::libav {
namespace {

constexpr unsigned kOldestAvutil = 60, kNewestAvutil = 61;  // FFmpeg 8 and 9

Api bound;

}  // namespace

const Api& api() { return bound; }

const PixelFormat& layout_of(int format) {
  const PixelFormat* layout = api().describe_format(format);
  return layout ? *layout : throw std::runtime_error("FFmpeg gave a picture of no known format");
}

bool adopt(const char* library_path) {
  const Symbols bind(library_path);
  unsigned (*version)();
  bind(version, "avutil_version");
  if (version() >> 16 < kOldestAvutil || version() >> 16 > kNewestAvutil) return false;
  bind(bound.find_decoder, "avcodec_find_decoder_by_name");
  bind(bound.allocate_context, "avcodec_alloc_context3");
  bind(bound.open, "avcodec_open2");
  bind(bound.send_packet, "avcodec_send_packet");
  bind(bound.receive_frame, "avcodec_receive_frame");
  bind(bound.flush, "avcodec_flush_buffers");
  bind(bound.free_context, "avcodec_free_context");
  bind(bound.default_allocate_picture, "avcodec_default_get_buffer2");
  bind(bound.default_run_slices, "avcodec_default_execute2");
  bind(bound.set_option, "av_opt_set");
  bind(bound.get_integer, "av_opt_get_int");
  bind(bound.get_rational, "av_opt_get_q");
  bind(bound.allocate_parameters, "avcodec_parameters_alloc");
  bind(bound.read_parameters, "avcodec_parameters_from_context");
  bind(bound.apply_parameters, "avcodec_parameters_to_context");
  bind(bound.free_parameters, "avcodec_parameters_free");
  bind(bound.allocate_zeros, "av_mallocz");
  bind(bound.allocate_packet, "av_packet_alloc");
  bind(bound.size_packet, "av_new_packet");
  bind(bound.add_side_data, "av_packet_new_side_data");
  bind(bound.free_packet, "av_packet_free");
  bind(bound.allocate_frame, "av_frame_alloc");
  bind(bound.copy_frame_properties, "av_frame_copy_props");
  bind(bound.find_side_data, "av_frame_get_side_data");
  bind(bound.free_frame, "av_frame_free");
  bind(bound.describe_format, "av_pix_fmt_desc_get");
  bind(bound.find_format, "av_get_pix_fmt");
  bind(bound.describe_error, "av_strerror");
  bind(bound.reduce, "av_reduce");
  bind(bound.allocate_scaler, "sws_alloc_context");
  bind(bound.scale_frame, "sws_scale_frame");
  bind(bound.free_scaler, "sws_freeContext");
  bind(bound.get_layout, "av_opt_get_chlayout");
  bind(bound.default_layout, "av_channel_layout_default");
  bind(bound.compare_layouts, "av_channel_layout_compare");
  bind(bound.clear_layout, "av_channel_layout_uninit");
  bind(bound.name_sample_format, "av_get_sample_fmt_name");
  bind(bound.set_up_resampler, "swr_alloc_set_opts2");
  bind(bound.start_resampler, "swr_init");
  bind(bound.resample, "swr_convert");
  bind(bound.free_resampler, "swr_free");
  return true;
}

}  // namespace torchvid::libav
