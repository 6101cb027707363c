// ITU-T T.81, annex B.
#include <algorithm>
#include <cstring>
#include <utility>

#include "parse/images.h"

namespace torchvid {
namespace {

using namespace std::string_view_literals;

enum Marker : uint8_t {
  kBaseline = 0xc0,
  kProgressive = 0xc2,
  kHuffmanTables = 0xc4,
  kLastFrame = 0xcf,
  kFirstRestart = 0xd0,
  kStart = 0xd8,
  kEnd = 0xd9,
  kScan = 0xda,
  kQuantisers = 0xdb,
  kRestartInterval = 0xdd,
  kJfif = 0xe0,
  kExif = 0xe1,
  kMultiPicture = 0xe2,
  kAdobe = 0xee,
  kLosslessFrame = 0xf7,  // of JPEG-LS
  kComment = 0xfe,
};

// The offset of the next marker's last 0xff, or the size. In a scan, restarts and 0xff 0x00 belong to the data.
size_t find_marker(Bytes bytes, size_t at) {
  while (at + 1 < bytes.size()) {
    const void* found = std::memchr(&bytes[at], 0xff, bytes.size() - 1 - at);
    if (!found) break;
    at = static_cast<const uint8_t*>(found) - bytes.data();
    const uint8_t code = bytes[at + 1];
    if (code >= kBaseline && code != 0xff && (code < kFirstRestart || code >= kStart)) return at;
    ++at;
  }
  return bytes.size();
}

class JpegReader {
 public:
  explicit JpegReader(Bytes bytes) : bytes_(bytes) {}

  Image read() && {
    image_.parts = {bytes_.first(2), {}};  // settle_colours() may put a segment in the empty one
    const Image::State state = walk();
    if (image_.state == Image::kWhole) image_.state = state;
    if (!components_.empty()) settle_colours();
    return std::move(image_);
  }

 private:
  Image::State walk() {
    for (size_t& at = image_.end = find_marker(bytes_, 2); at < bytes_.size();) {
      const uint8_t marker = bytes_[at + 1];
      if (marker == kStart) return Image::kMalformed;
      if (marker == kEnd) {
        image_.parts.push_back(bytes_.subspan(at, 2)), at += 2;
        // A decoder that serves several files would silently take missing tables or components from the one before.
        const bool is_complete = has_quantisers_ && scanned_ == (1u << components_.size()) - 1;
        return is_complete ? Image::kWhole : Image::kMalformed;
      }
      ByteReader segment(bytes_.subspan(at + 2));
      const uint64_t length = segment.big_endian(2);
      if (segment.ok() && length < 2) return Image::kMalformed;
      const Bytes body = segment.take(length - 2);
      if (!segment.ok()) break;
      const size_t stop = at + 2 + length, next = find_marker(bytes_, stop);
      if (take(marker, body)) image_.parts.push_back(bytes_.subspan(at, (marker == kScan ? next : stop) - at));
      at = next;
    }
    return Image::kCutShort;
  }

  // Returns whether the decoder needs the segment.
  bool take(uint8_t marker, Bytes body) {
    const std::string_view text = as_text(body);
    switch (marker) {
      case kHuffmanTables:
        return image_.kind.has_huffman_tables = true;
      case kQuantisers:
        return has_quantisers_ = true;
      case kRestartInterval:
        return true;
      case kScan:
        return take_scan(ByteReader(body)), true;
      case kJfif:
        is_jfif_ |= text.starts_with("JFIF\0"sv);
        return false;
      case kExif:
        if (text.starts_with("Exif\0"sv) && !std::exchange(has_exif_, true)) {
          image_.kind.exif_orientation = read_exif_orientation(body);
        }
        return false;
      case kMultiPicture:
        image_.has_companions |= text.starts_with("MPF\0"sv);
        return false;
      case kAdobe:
        if (text.starts_with("Adobe") && body.size() >= 12) transform_ = body[11];
        return false;
      case kComment:  // MxPEG's pictures hold only the blocks that changed
        if (text.starts_with("MXF\0"sv) || text.starts_with("MXM\0"sv)) image_.state = Image::kAnimation;
        return false;
      default:
        const bool is_frame = marker <= kLastFrame || marker == kLosslessFrame;
        if (is_frame) take_frame(marker, ByteReader(body));
        return is_frame;
    }
  }

  void take_frame(uint8_t marker, ByteReader fields) {
    const uint64_t depth = fields.big_endian(1), height = fields.big_endian(2), width = fields.big_endian(2);
    const uint64_t count = fields.big_endian(1);
    const Bytes listed = fields.take(3 * count);
    if (!fields.ok() || !components_.empty() || count == 0 || count > 4) {
      if (image_.state == Image::kWhole) image_.state = Image::kMalformed;
      return;
    }
    image_.kind.width = width, image_.kind.height = height;
    for (size_t i = 0; i < count; ++i) components_ += listed[3 * i];
    if (count > 1 && listed[4] >> 4 && listed[4] & 15) {
      luma_sampling_ = (listed[1] >> 4) / (listed[4] >> 4) << 4 | (listed[1] & 15) / (listed[4] & 15);
    }
    if (marker > kProgressive || depth != 8 || count == 2) {
      image_.state = Image::kUnsupported;
      image_.oddity = "a JPEG that is lossless, arithmetic-coded, of two components or of more than 8 bits";
    }
  }

  void take_scan(ByteReader fields) {
    for (uint64_t count = fields.big_endian(1); count > 0; --count) {
      const char name = fields.big_endian(2) >> 8;
      for (size_t i = 0; i < components_.size(); ++i) scanned_ |= (components_[i] == name) << i;
    }
  }

  // Decides between YCbCr, RGB, CMYK and YCCK by libjpeg's rules, which nearly every program follows. FFmpeg's rules
  // differ, so the decoder is given an Adobe segment that states the answer.
  void settle_colours() {
    static constexpr uint8_t kAsStored[] = {0xff, kAdobe, 0, 14, 'A', 'd', 'o', 'b', 'e', 0, 100, 0, 0, 0, 0, 0};
    static constexpr uint8_t kYcck[] = {0xff, kAdobe, 0, 14, 'A', 'd', 'o', 'b', 'e', 0, 100, 0, 0, 0, 0, 2};
    const bool has_black = components_.size() == 4;
    const bool is_as_stored =
        has_black ? transform_.value_or(0) == 0 : !is_jfif_ && (transform_ ? transform_ == 0 : components_ == "RGB");
    std::string_view& format = image_.kind.pixel_format;
    if (components_.size() == 1) {
      format = "gray";
    } else if (is_as_stored) {
      format = has_black ? "gbrap" : "gbrp", image_.parts[1] = kAsStored;
    } else {
      format = luma_sampling_ == 0x22   ? "yuvj420p"
               : luma_sampling_ == 0x21 ? "yuvj422p"
               : luma_sampling_ == 0x12 ? "yuvj440p"
               : luma_sampling_ == 0x41 ? "yuvj411p"
                                        : "yuvj444p";
      if (has_black) image_.parts[1] = kYcck;
    }
  }

  Bytes bytes_;
  Image image_;
  std::string components_;        // their names
  unsigned scanned_ = 0;          // a bit for each
  uint8_t luma_sampling_ = 0x11;  // its samples for each one of chroma, across and down
  std::optional<uint8_t> transform_;
  bool has_quantisers_ = false, has_exif_ = false, is_jfif_ = false;
};

}  // namespace

Image read_jpeg(Bytes bytes) { return JpegReader(bytes).read(); }

}  // namespace torchvid
