// TIFF 6.0, whose structure EXIF shares. Only the first directory is read.
#include <algorithm>

#include "parse/images.h"

namespace torchvid {
namespace {

using namespace std::string_view_literals;

enum Tag : uint64_t {
  kSubfileType = 254,
  kWidth = 256,
  kHeight = 257,
  kBitsPerSample = 258,
  kCompression = 259,
  kPhotometric = 262,
  kFillOrder = 266,
  kStripOffsets = 273,
  kOrientation = 274,
  kSamplesPerPixel = 277,
  kRowsPerStrip = 278,
  kStripSizes = 279,
  kPlanar = 284,
  kFax3Options = 292,
  kFax4Options = 293,
  kPredictor = 317,
  kColourMap = 320,
  kTileWidth = 322,
  kSampleFormat = 339,
};

class Directory {
 public:
  explicit Directory(Bytes file) : file_(file), is_big_endian_(as_text(file).starts_with("MM")) {
    const uint64_t start = number_at(4, 4);
    first_ = start + 2, count_ = number_at(start, 2);
  }

  bool is_whole() const { return first_ + count_ * kEntrySize <= file_.size(); }

  // The last of a tag's integers.
  std::optional<uint64_t> find(Tag tag) const {
    constexpr uint64_t kByte = 1, kShort = 3;
    for (uint64_t entry = first_; entry < first_ + count_ * kEntrySize; entry += kEntrySize) {
      if (number_at(entry, 2) != tag) continue;
      const uint64_t type = number_at(entry + 2, 2), count = number_at(entry + 4, 4);
      const uint64_t width = type == kByte ? 1 : type == kShort ? 2 : 4;
      if (count > 0)
        return number_at((count * width > 4 ? number_at(entry + 8, 4) : entry + 8) + (count - 1) * width, width);
    }
    return std::nullopt;
  }

  // A header for the file, and then a directory to follow it, which has only the tags that bear on pixels. FFmpeg
  // reports damage only in a mode in which it also fails on any tag that it does not know.
  Buffer pared_down() const {
    constexpr uint64_t kNeeded[] = {kWidth,     kHeight,       kBitsPerSample,   kCompression,  kPhotometric,
                                    kFillOrder, kStripOffsets, kSamplesPerPixel, kRowsPerStrip, kStripSizes,
                                    kPlanar,    kFax3Options,  kFax4Options,     kPredictor,    kColourMap};
    Buffer entries, made(file_.begin(), file_.begin() + 4);
    for (uint64_t entry = first_; entry < first_ + count_ * kEntrySize; entry += kEntrySize) {
      if (std::ranges::count(kNeeded, number_at(entry, 2))) append(entries, file_.subspan(entry, kEntrySize));
    }
    const auto add = [&](uint64_t number, int width) {
      for (int i = 0; i < width; ++i) made.push_back(number >> 8 * (is_big_endian_ ? width - 1 - i : i));
    };
    add(file_.size(), 4), add(entries.size() / kEntrySize, 2), append(made, entries), add(0, 4);
    return made;
  }

 private:
  static constexpr uint64_t kEntrySize = 12;

  uint64_t number_at(uint64_t offset, size_t width) const {
    ByteReader reader(file_);
    reader.take(offset);
    return is_big_endian_ ? reader.big_endian(width) : reader.little_endian(width);
  }

  Bytes file_;
  bool is_big_endian_;
  uint64_t first_, count_;
};

int64_t orientation_in(const Directory& directory) {
  const uint64_t code = directory.find(kOrientation).value_or(1);
  return code >= 1 && code <= 8 ? code : 1;
}

// By the photometric interpretation, and then by whether samples have 16 bits.
constexpr std::string_view kFormats[][2] = {{"gray"}, {"gray", "gray16le"}, {"rgb24", "rgb48le"}, {"pal8"}, {},
                                            {"rgb0"}};

std::string_view oddity_of(const Directory& directory, std::string_view format) {
  constexpr uint64_t kKnownCompressions[] = {1, 2, 3, 4, 5, 8, 32773, 32946};  // none, fax, LZW, Deflate and PackBits
  if (directory.find(kSubfileType).value_or(0) & 1)
    return "a TIFF that starts with a preview, as cameras' raw files do";
  if (!std::ranges::count(kKnownCompressions, directory.find(kCompression).value_or(1))) {
    return "a TIFF whose compression is not LZW, Deflate, PackBits or a fax's";
  }
  if (directory.find(kTileWidth)) return "a TIFF in tiles";
  const bool is_unsigned = directory.find(kSampleFormat).value_or(1) == 1;
  return format.empty() || !is_unsigned ? "a TIFF that is not grey, RGB or CMYK in integers of up to 16 bits" : "";
}

}  // namespace

int64_t read_exif_orientation(Bytes exif) {
  constexpr auto kName = "Exif\0\0"sv;
  return orientation_in(Directory(exif.subspan(as_text(exif).starts_with(kName) ? kName.size() : 0)));
}

Image read_tiff(Bytes bytes) {
  const Directory directory(bytes);
  Image image{.state = Image::kCutShort, .end = bytes.size()};
  if (!directory.is_whole()) return image;
  constexpr size_t kHeader = 8;
  const Bytes made = *(image.made = std::make_shared<const Buffer>(directory.pared_down()));
  image.parts = {made.first(kHeader), bytes.subspan(kHeader), made.subspan(kHeader)};
  const uint64_t model = directory.find(kPhotometric).value_or(1), bits = directory.find(kBitsPerSample).value_or(1);
  image.kind = {
      .pixel_format = model < std::size(kFormats) && (bits <= 8 || bits == 16) ? kFormats[model][bits > 8] : "",
      .width = static_cast<int64_t>(directory.find(kWidth).value_or(0)),
      .height = static_cast<int64_t>(directory.find(kHeight).value_or(0)),
      .exif_orientation = orientation_in(directory)};
  image.oddity = oddity_of(directory, image.kind.pixel_format);
  const uint64_t needed = directory.find(kStripOffsets).value_or(0) + directory.find(kStripSizes).value_or(0);
  if (needed <= bytes.size()) image.state = image.oddity.empty() ? Image::kWhole : Image::kUnsupported;
  return image;
}

}  // namespace torchvid
