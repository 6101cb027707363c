// Reads what a JPEG, PNG, WebP, BMP or TIFF file says of its picture, without decoding it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "parse/readers.h"

namespace torchvid {

struct Image {
  enum State {
    kWhole,
    kCutShort,
    kMalformed,
    kAnimation,    // a video, whose later pictures cannot be decoded alone
    kUnsupported,  // FFmpeg does not decode it, or not as other programs do
  };

  // Pictures that are equal in this can share a decoder and their views.
  struct Kind {
    bool operator==(const Kind&) const = default;

    std::string_view codec;         // FFmpeg's name
    std::string_view pixel_format;  // FFmpeg's decoder gives this, or one with the same depth and colour model
    int64_t width = 0, height = 0;  // zero if the header is not whole
    int64_t exif_orientation = 1;
    bool has_huffman_tables = false;  // or else a JPEG needs a decoder that still has the standard ones
  };

  // The rows of an interlaced PNG.
  struct Interlaced {
    uint64_t size;                   // how many bytes they take once inflated
    std::vector<Bytes> chunks = {};  // the pieces of their zlib stream
  };

  Kind kind;
  State state = kWhole;
  std::string_view oddity = {};   // what is unsupported
  bool has_companions = false;    // it says that the pictures after it are its gain map, its other eye or the like
  size_t end = 0;                 // the offset at which its own bytes end, or at which parsing stopped
  std::vector<Bytes> parts = {};  // what the decoder is to see, which leaves out metadata that could upset it
  std::shared_ptr<const Buffer> made = {};  // the bytes of any parts that are not the file's
  std::optional<Interlaced> interlaced = {};
};

inline constexpr size_t kImageSignatureSize = 18;  // the bytes that image_codec() needs

// FFmpeg's name for the codec of the image that starts with these bytes, or nothing.
std::string_view image_codec(Bytes start);

// Nothing unless the bytes start as an image does. The result points into them.
std::optional<Image> read_image(Bytes bytes);

// A packet of a PNG video, or of an APNG that starts with the chunks in `preamble`. Only `parts`, `interlaced` and the
// size in `kind` count. The parts are the whole chunks that make its pixels.
Image read_png_frame(Bytes preamble, Bytes packet);

// Whether one of the next few images has the first one's size, as in Motion JPEG. A photo may be followed by its
// thumbnail, its depth map or other data.
bool starts_stream(const Image& first, Bytes bytes);

// For the readers of each format.
Image read_jpeg(Bytes bytes);
Image read_tiff(Bytes bytes);
int64_t read_exif_orientation(Bytes exif);

}  // namespace torchvid
