// The part of the driver's libnvcuvid that torchvid calls. No wheel ships its headers, so the fields in use are
// declared here and the rest is padding. tests/native/nvcuvid_layout.cpp checks each against the real headers.
#pragma once

#include <cstdint>

namespace torchvid::nvcuvid {

using Result = int;
using DecoderHandle = void*;
using ParserHandle = void*;

enum class CodecId : int { kH264 = 4, kHevc = 8, kVp8 = 9, kVp9 = 10, kAv1 = 11 };
enum class Chroma : int { k420 = 1, k444 = 3 };
enum class SurfaceFormat : int { k420 = 0, k420Deep = 1, k444 = 2, k444Deep = 3 };
enum class Progress : int { kRunning = 1, kFailed = 8, kConcealed = 9 };
inline constexpr unsigned long kEndOfPicture = 8;
inline constexpr unsigned long kUseEngines = 4;

template <typename Coordinate>
struct Rectangle {
  Coordinate left, top, right, bottom;
};

struct Capabilities {
  CodecId codec;
  Chroma chroma;
  unsigned extra_depth;
  unsigned unused_a[3];
  uint8_t is_supported;
  uint8_t engines;
  uint16_t surface_formats;
  unsigned max_width, max_height, max_macroblocks;
  uint16_t min_width, min_height;
  unsigned unused_b[11];
};

struct DecoderSettings {
  unsigned long width, height;
  unsigned long surfaces;
  CodecId codec;
  Chroma chroma;
  unsigned long flags;
  unsigned long extra_depth;
  unsigned long unused_a;
  unsigned long max_width, max_height;
  unsigned long unused_b;
  Rectangle<short> source;
  SurfaceFormat output_format;
  int unused_c;
  unsigned long output_width, output_height;
  unsigned long output_surfaces;
  unsigned long unused_d[7];
};

struct Reconfiguration {
  unsigned width, height;
  unsigned output_width, output_height;
  unsigned surfaces;
  unsigned unused_a[12];
  Rectangle<short> source;
  unsigned unused_b[13];
};

struct Sequence {
  CodecId codec;
  uint8_t unused_a[9];
  uint8_t extra_luma_depth, extra_chroma_depth;
  uint8_t min_surfaces;
  unsigned width, height;
  Rectangle<int> shown;
  Chroma chroma;
  unsigned unused_b[5];
};

// Only the start of what the parser passes on to the decoder.
struct CodedPicture {
  int width_in_macroblocks, height_in_macroblocks;
  int surface;
  int is_field;
  uint64_t unused_a[21];
  unsigned width, height;  // only for VP9 and AV1
  unsigned unused_b;
  int surface_without_grain;  // only for AV1: where film grain is added, the reference picture goes here
};

struct ShownPicture {
  int surface;
  int unused_a[3];
  long long unused_b;
};

struct Packet {
  unsigned long flags;
  unsigned long size;
  const uint8_t* data;
  long long unused;
};

struct ParserSettings {
  CodecId codec;
  unsigned surfaces;
  unsigned unused_a;
  unsigned tolerated_damage_percent;
  unsigned unused_b[6];
  void* user;
  int (*on_sequence)(void*, Sequence*);
  int (*on_coded_picture)(void*, CodedPicture*);
  int (*on_shown_picture)(void*, ShownPicture*);
  void* unused_c[8];
};

struct MapSettings {
  int is_progressive;
  int unused_a[13];
  void* stream;
  uint64_t unused_b[25];
};

struct Status {
  Progress progress;
  unsigned unused_a[31];
  void* unused_b[8];
};

struct Api {
  Result (*get_capabilities)(Capabilities*);
  Result (*create_decoder)(DecoderHandle*, DecoderSettings*);
  Result (*reconfigure)(DecoderHandle, Reconfiguration*);
  Result (*destroy_decoder)(DecoderHandle);
  Result (*decode)(DecoderHandle, CodedPicture*);
  Result (*get_status)(DecoderHandle, int surface, Status*);
  Result (*map)(DecoderHandle, int surface, unsigned long long* address, unsigned* pitch, MapSettings*);
  Result (*unmap)(DecoderHandle, unsigned long long address);
  Result (*create_parser)(ParserHandle*, ParserSettings*);
  Result (*parse)(ParserHandle, Packet*);
  Result (*destroy_parser)(ParserHandle);
};

// Opens the library on first use, and throws if it is absent.
const Api& api();

void check(Result result, const char* action);

}  // namespace torchvid::nvcuvid
