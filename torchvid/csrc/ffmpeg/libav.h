// The few functions and fields of FFmpeg that the packet loop uses, taken from the copy that PyAV has loaded.
// No wheel ships its headers. adopt() checks the layouts against objects of PyAV's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace torchvid::libav {

struct Context;
struct Scaler;

inline constexpr int64_t kNoTime = INT64_MIN;
inline constexpr int kEndOfFile = -0x20464f45;
inline constexpr int kPaletteData = 0;

struct Packet {
  void* unused_a;
  int64_t pts;
  int64_t unused_b;
  uint8_t* data;
};

struct Frame {
  static constexpr int kCorrupt = 1, kKey = 2;

  uint8_t* planes[8];
  int pitches[8];
  void* unused_a;
  int width, height;
  int unused_b;
  int format;
  int unused_c[4];
  int64_t pts;
  int unused_d[33];
  int flags;
  int unused_e[10];
  int decode_errors;
};

struct PixelFormat {
  // Big-endian, paletted, packed into bits, Bayer and floating-point formats.
  static constexpr uint64_t kExotic = 1 << 0 | 1 << 1 | 1 << 2 | 1 << 8 | 1 << 9;
  static constexpr uint64_t kRgb = 1 << 5, kAlpha = 1 << 7;

  const char* name;
  uint8_t component_count, chroma_shift_x, chroma_shift_y;
  uint64_t flags;
  struct {
    int plane, step, offset, shift, depth;
  } components[4];
};

struct Api {
  int (*send_packet)(Context*, const Packet*);
  int (*receive_frame)(Context*, Frame*);
  Packet* (*allocate_packet)();
  int (*size_packet)(Packet*, int size);
  uint8_t* (*add_side_data)(Packet*, int type, size_t size);
  void (*free_packet)(Packet**);
  Frame* (*allocate_frame)();
  int (*copy_frame_properties)(Frame* to, const Frame* from);
  void (*free_frame)(Frame**);
  const PixelFormat* (*describe_format)(int format);
  int (*find_format)(const char* name);
  int (*describe_error)(int error, char* text, size_t size);
  Scaler* (*allocate_scaler)();
  int (*scale_frame)(Scaler*, Frame* to, const Frame* from);
  void (*free_scaler)(Scaler*);
  const void* (*context_class)();
};

const Api& api();

struct Free {
  void operator()(Packet* packet) const { api().free_packet(&packet); }
  void operator()(Frame* frame) const { api().free_frame(&frame); }
  void operator()(Scaler* scaler) const { api().free_scaler(scaler); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Free>;

template <typename Object>
Owned<Object> own(Object* allocated) {
  return allocated ? Owned<Object>(allocated) : throw std::bad_alloc();
}

// The FFmpeg object that the PyAV object at `address` wraps. It follows Python's header and Cython's method table.
template <typename Object>
Object* unwrap(uintptr_t address) {
  return reinterpret_cast<Object**>(address)[3];
}

// Binds the functions through one of PyAV's libraries. Returns whether `context` is a decoder and `keyframe` has the
// given pts, and if so marks the keyframe as damaged, which the caller can confirm through PyAV.
bool adopt(const char* library_path, const Context* context, Frame* keyframe, int64_t pts);

}  // namespace torchvid::libav
