#include "parse/images.h"

#include <algorithm>
#include <cstdlib>

namespace torchvid {
namespace {

using namespace std::string_view_literals;

constexpr auto kJpegStart = "\xff\xd8\xff"sv, kPngStart = "\x89PNG\r\n\x1a\n"sv;

// The bytes in the seven passes of an interlaced PNG, each row with its filter byte (ISO/IEC 15948, 8.2).
uint64_t interlaced_size(uint64_t width, uint64_t height, uint64_t pixel_bits) {
  constexpr uint64_t kPasses[][4] = {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
                                     {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}};
  uint64_t size = 0;
  for (const auto& [left, top, step_across, step_down] : kPasses) {
    const uint64_t columns = (width + step_across - 1 - left) / step_across;
    const uint64_t rows = (height + step_down - 1 - top) / step_down;
    if (columns > 0) size += rows * (1 + (columns * pixel_bits + 7) / 8);
  }
  return size;
}

// ISO/IEC 15948, 11.2.2. `sides` starts with the width and the height, which each frame of an APNG states anew.
void read_png_header(Bytes header, Bytes sides, Image& image) {
  constexpr std::string_view kFormats[][2] = {{"gray", "gray16be"}, {}, {"rgb24", "rgb48be"}, {"pal8"},
                                              {"ya8", "ya16be"},    {}, {"rgba", "rgba64be"}};
  constexpr uint64_t kChannels[] = {1, 0, 3, 1, 2, 0, 4}, kGreatestDepth = 16;
  ByteReader fields(header), size(sides);
  const int64_t width = size.big_endian(4), height = size.big_endian(4);
  fields.take(8);
  const uint64_t depth = fields.big_endian(1), colour_type = fields.big_endian(1);
  fields.take(2);  // the methods of compression and filtering
  const bool is_interlaced = fields.big_endian(1);
  if (!fields.ok() || colour_type >= std::size(kFormats) || depth > kGreatestDepth) return;
  if (std::max(width, height) > INT32_MAX) return;
  image.kind.pixel_format = kFormats[colour_type][depth > 8], image.kind.width = width, image.kind.height = height;
  if (is_interlaced) image.interlaced = {interlaced_size(width, height, depth * kChannels[colour_type])};
}

struct PngChunk {
  std::string_view type;
  Bytes body, whole;

  bool is_critical() const { return !(type[0] & 0x20); }
};

std::optional<PngChunk> take_chunk(ByteReader& chunks) {
  constexpr size_t kFraming = 12;  // a chunk's length, type and checksum
  const Bytes rest = chunks.rest();
  const uint64_t length = chunks.big_endian(4);
  const std::string_view type = as_text(chunks.take(4));
  const Bytes body = chunks.take(length);
  if (chunks.take(4), !chunks.ok()) return std::nullopt;
  return PngChunk{type, body, rest.first(length + kFraming)};
}

Image read_png(Bytes bytes) {
  Image image{.state = Image::kCutShort, .end = kPngStart.size(), .parts = {bytes.first(kPngStart.size())}};
  for (ByteReader chunks(bytes.subspan(image.end)); image.state == Image::kCutShort;) {
    const auto chunk = take_chunk(chunks);
    if (!chunk) break;
    const auto& [type, body, whole] = *chunk;
    if (type == "IHDR" && image.parts.size() == 1) read_png_header(body, body, image);
    if (type == "IDAT" && image.interlaced) image.interlaced->chunks.push_back(body);
    if (type == "eXIf") image.kind.exif_orientation = read_exif_orientation(body);
    if (type == "acTL") image.state = Image::kAnimation;
    if (type == "CgBI") image.state = Image::kUnsupported, image.oddity = "Apple's own variant of PNG";
    if (type == "IEND") image.state = Image::kWhole;
    if (chunk->is_critical()) image.parts.push_back(whole);
    image.end += whole.size();
  }
  return image;
}

// RFC 9649.
Image read_webp(Bytes bytes) {
  constexpr size_t kHeader = 12;
  const size_t stated = ByteReader(bytes.subspan(4)).little_endian(4) + 8;
  Image image{.state = stated > bytes.size() ? Image::kCutShort : Image::kWhole,
              .end = std::clamp(stated, kHeader, bytes.size())};
  Image::Kind& kind = image.kind;
  for (ByteReader chunks(bytes.first(image.end).subspan(kHeader)); !chunks.rest().empty();) {
    const std::string_view type = as_text(chunks.take(4));
    const uint64_t length = chunks.little_endian(4);
    ByteReader body(chunks.take(std::min<uint64_t>(length + length % 2, chunks.rest().size())));
    if (type == "ANIM") image.state = Image::kAnimation;
    if (type == "EXIF") kind.exif_orientation = read_exif_orientation(body.rest());
    if (type == "VP8 " && !kind.width) {
      const uint64_t sides = (body.take(6), body.little_endian(4));
      kind.pixel_format = "yuv420p", kind.width = sides & 0x3fff, kind.height = sides >> 16 & 0x3fff;
    } else if (type == "VP8L" && !kind.width) {
      const uint64_t sides = (body.take(1), body.little_endian(4));
      if (body.ok()) kind.pixel_format = "argb", kind.width = (sides & 0x3fff) + 1;
      kind.height = (sides >> 14 & 0x3fff) + 1;
    }
  }
  image.parts = {bytes.first(image.end)};
  return image;
}

constexpr size_t kBmpFileHeader = 14;
constexpr uint64_t kBmpHeaderSizes[] = {12, 40, 56, 64, 108, 124};

Image read_bmp(Bytes bytes) {
  constexpr uint64_t kRle8 = 1, kRle4 = 2, kBitFields = 3;
  ByteReader fields(bytes.subspan(2));
  const uint64_t stated = fields.little_endian(4), start = fields.little_endian(8) >> 32;
  const bool is_old = fields.little_endian(4) == kBmpHeaderSizes[0];
  const int64_t width = static_cast<int32_t>(fields.little_endian(is_old ? 2 : 4));
  const int64_t height = std::abs(int64_t{static_cast<int32_t>(fields.little_endian(is_old ? 2 : 4))});
  const uint64_t bits = fields.little_endian(4) >> 16, compression = is_old ? 0 : fields.little_endian(4);
  if (!fields.ok()) return {.state = Image::kCutShort, .end = bytes.size()};
  if (compression > kBitFields) {
    return {.state = Image::kUnsupported, .oddity = "a BMP of a rare compression", .end = bytes.size()};
  }
  // Rows are padded to four bytes. FFmpeg takes a file that is a little too short for one without that padding, and
  // gives a sheared picture, so the padding must count here.
  const uint64_t row_size = (width * bits + 31) / 32 * 4;
  // Writers often state the wrong file size, so it is used only for run-length coding, where nothing else gives it.
  const uint64_t needed = compression == kRle8 || compression == kRle4 ? stated : start + row_size * height;
  return {.kind = {.pixel_format = bits > 8 ? "bgr24" : "pal8", .width = width, .height = height},
          .state = needed > bytes.size() ? Image::kCutShort : Image::kWhole,
          .end = std::clamp<uint64_t>(needed, kBmpFileHeader, bytes.size()),
          .parts = {bytes}};
}

}  // namespace

std::string_view image_codec(Bytes start) {
  const std::string_view text = as_text(start);
  if (text.starts_with(kJpegStart)) return "mjpeg";
  if (text.starts_with(kPngStart)) return "png";
  if (text.size() < kImageSignatureSize) return {};
  if (text.starts_with("RIFF") && text.substr(8, 4) == "WEBP") return "webp";
  if (text.starts_with("II*\0"sv) || text.starts_with("MM\0*"sv)) return "tiff";
  const uint64_t header_size = ByteReader(start.subspan(kBmpFileHeader)).little_endian(4);
  return text.starts_with("BM") && std::ranges::count(kBmpHeaderSizes, header_size) ? "bmp" : "";
}

std::optional<Image> read_image(Bytes bytes) {
  const std::string_view codec = image_codec(bytes);
  if (codec.empty()) return std::nullopt;
  Image image = codec == "mjpeg"  ? read_jpeg(bytes)
                : codec == "png"  ? read_png(bytes)
                : codec == "webp" ? read_webp(bytes)
                : codec == "bmp"  ? read_bmp(bytes)
                                  : read_tiff(bytes);
  Image::Kind& kind = image.kind;
  kind.codec = codec;
  if (kind.pixel_format.empty() || std::min(kind.width, kind.height) <= 0 ||
      std::max(kind.width, kind.height) > INT32_MAX) {
    kind.width = kind.height = 0;
    if (image.state == Image::kWhole) image.state = Image::kMalformed;
  }
  return image;
}

Image read_png_frame(Bytes preamble, Bytes packet) {
  Image image;
  Bytes header;
  for (const Bytes bytes : {preamble, packet}) {
    ByteReader chunks(bytes.subspan(as_text(bytes).starts_with(kPngStart) ? kPngStart.size() : 0));
    for (std::optional<PngChunk> chunk; (chunk = take_chunk(chunks)) && chunk->type != "IEND";) {
      auto [type, body, whole] = *chunk;
      if (type == "IDAT" && bytes.data() != packet.data()) break;  // a picture that is not part of the animation
      const bool is_numbered = (type == "fcTL" || type == "fdAT") && body.size() >= 4;
      if (is_numbered) body = body.subspan(4);
      if (type == "IHDR") header = body;
      if (type == "IHDR" || type == "fcTL") read_png_header(header, body, image);
      if ((type == "IDAT" || type == "fdAT") && image.interlaced) image.interlaced->chunks.push_back(body);
      if (is_numbered || chunk->is_critical()) image.parts.push_back(whole);
    }
  }
  return image;
}

bool starts_stream(const Image& first, Bytes bytes) {
  constexpr int kMaxImagesTried = 8;
  if (first.has_companions) return false;
  const std::string_view text = as_text(bytes), signature = text.substr(0, 2);
  Image::Kind model = first.kind;
  size_t at = first.end;
  for (int tried = 0; tried < kMaxImagesTried && (at = text.find(signature, at)) != text.npos;) {
    if (image_codec(bytes.subspan(at)) != first.kind.codec) {
      ++at;
      continue;
    }
    const Image next = *read_image(bytes.subspan(at));
    if (model.width && next.kind.width == model.width && next.kind.height == model.height) return true;
    if (!model.width) model = next.kind;  // the stream may start with damage
    at += next.end, ++tried;
  }
  return false;
}

}  // namespace torchvid
