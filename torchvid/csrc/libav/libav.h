// The few functions and fields of FFmpeg that torchvid uses, taken from the copy that PyAV has loaded.
// No wheel ships its headers. FFmpeg keeps these layouts within a major version, and adopt() refuses any other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace torchvid::libav {

struct Codec;
struct Context;
struct Scaler;
struct Resampler;

inline constexpr int64_t kNoTime = INT64_MIN;
inline constexpr int kEndOfFile = -0x20464f45;
inline constexpr int kPaletteData = 0;        // of a packet
inline constexpr int kDisplayMatrixData = 6;  // of a frame
inline constexpr int kSkipSamplesData = 9;    // of a frame
inline constexpr int kPlanarFloat = 8;        // a format of samples
inline constexpr size_t kPadding = 64;        // zeros that decoders may read after their input

struct Rational {
  int numerator, denominator;
};

// These structs are only the start of FFmpeg's, which allocates them.
struct Packet {
  void* unused_a;
  int64_t pts;
  int64_t unused_b;
  uint8_t* data;
};

struct Frame {
  static constexpr int kCorrupt = 1, kKey = 2, kInterlaced = 8;  // flags
  static constexpr int kIntra = 1;                               // type

  uint8_t* planes[8];
  int pitches[8];
  uint8_t** channel_planes;
  int width, height;
  int sample_count;
  int format;
  int type;
  int unused_c[3];
  int64_t pts;
  int unused_d[33];
  int flags;
  int range, primaries, transfer, matrix;
  int chroma_location;  // 0 if unstated
  int unused_e[5];
  int decode_errors;
};

struct SideData {
  int unused;
  const uint8_t* data;
  size_t size;
};

struct Parameters {
  int unused[3];
  uint8_t* extradata;
  int extradata_size;
};

struct PixelFormat {
  static constexpr uint64_t kPalette = 1 << 1, kRgb = 1 << 5, kBayer = 1 << 8;
  // Big-endian, paletted, packed into bits, Bayer and floating-point formats.
  static constexpr uint64_t kExotic = 1 << 0 | kPalette | 1 << 2 | kBayer | 1 << 9;

  const char* name;
  uint8_t component_count, chroma_shift_x, chroma_shift_y;
  uint64_t flags;
  struct {
    int plane, step, offset, shift, depth;
  } components[4];
};

// This one is whole.
struct ChannelLayout {
  int order = 0, count = 0;
  uint64_t mask_or_map = 0;
  void* unused = nullptr;
};

using SliceJob = int (*)(Context*, void* argument, int slice, int thread);

struct Api {
  const Codec* (*find_decoder)(const char* name);
  Context* (*allocate_context)(const Codec*);
  int (*open)(Context*, const Codec*, void* options);
  int (*send_packet)(Context*, const Packet*);
  int (*receive_frame)(Context*, Frame*);
  void (*flush)(Context*);
  void (*free_context)(Context**);
  int (*default_allocate_picture)(Context*, Frame*, int flags);
  int (*default_run_slices)(Context*, SliceJob, void* argument, int* results, int count);
  int (*set_option)(Context*, const char* name, const char* value, int flags);
  int (*get_integer)(Context*, const char* name, int flags, int64_t* value);
  int (*get_rational)(Context*, const char* name, int flags, Rational* value);
  Parameters* (*allocate_parameters)();
  int (*read_parameters)(Parameters*, const Context*);
  int (*apply_parameters)(Context*, const Parameters*);
  void (*free_parameters)(Parameters**);
  void* (*allocate_zeros)(size_t size);
  Packet* (*allocate_packet)();
  int (*size_packet)(Packet*, int size);
  uint8_t* (*add_side_data)(Packet*, int type, size_t size);
  void (*free_packet)(Packet**);
  Frame* (*allocate_frame)();
  int (*copy_frame_properties)(Frame* to, const Frame* from);
  const SideData* (*find_side_data)(const Frame*, int type);
  void (*free_frame)(Frame**);
  const PixelFormat* (*describe_format)(int format);
  int (*find_format)(const char* name);
  int (*describe_error)(int error, char* text, size_t size);
  int (*reduce)(int* numerator, int* denominator, int64_t dividend, int64_t divisor, int64_t largest_term);
  Scaler* (*allocate_scaler)();
  int (*scale_frame)(Scaler*, Frame* to, const Frame* from);
  void (*free_scaler)(Scaler*);
  int (*get_layout)(Context*, const char* name, int flags, ChannelLayout* value);
  void (*default_layout)(ChannelLayout*, int count);
  int (*compare_layouts)(const ChannelLayout*, const ChannelLayout*);
  void (*clear_layout)(ChannelLayout*);
  const char* (*name_sample_format)(int format);
  int (*set_up_resampler)(Resampler**, const ChannelLayout* to, int to_format, int to_rate, const ChannelLayout* from,
                          int from_format, int from_rate, int log_offset, void* log_context);
  int (*start_resampler)(Resampler*);
  int (*resample)(Resampler*, float* const* to, int room, const void* const* from, int count);
  void (*free_resampler)(Resampler**);
};

const Api& api();

struct Free {
  void operator()(Context* context) const { api().free_context(&context); }
  void operator()(Parameters* parameters) const { api().free_parameters(&parameters); }
  void operator()(Packet* packet) const { api().free_packet(&packet); }
  void operator()(Frame* frame) const { api().free_frame(&frame); }
  void operator()(Scaler* scaler) const { api().free_scaler(scaler); }
  void operator()(Resampler* resampler) const { api().free_resampler(&resampler); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Free>;

template <typename Object>
Owned<Object> own(Object* allocated) {
  return allocated ? Owned<Object>(allocated) : throw std::bad_alloc();
}

const PixelFormat& layout_of(int format);

// Binds the functions through a library that is linked to FFmpeg's. Returns whether their version is a known one.
bool adopt(const char* library_path);

}  // namespace torchvid::libav
