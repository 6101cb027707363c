#include "index/images.h"

#include <algorithm>
#include <numeric>

#include "storage/sequence.h"
#include "symbols.h"

namespace torchvid {
namespace {

constexpr Ratio kStillRate{25, 1};  // the rate that any file gets if it states none

// Gives the table the codec and the orientation of this kind of image, and a setup with its format.
void describe(const Image::Kind& kind, Table& table) {
  constexpr int64_t kBt601 = 5;
  constexpr Orientation kExifOrientations[] = {{false, false, false}, {false, false, true}, {false, true, true},
                                               {false, true, false},  {true, false, false}, {true, false, true},
                                               {true, true, true},    {true, true, false}};
  table.stream.codec_name = table.stream.decoder_name = kind.codec, table.stream.is_images = true;
  table.orientation = kExifOrientations[kind.exif_orientation - 1];
  Glimpse picture{kind.width, kind.height, std::string(kind.pixel_format)};
  if (kind.pixel_format.starts_with("yuv")) picture.tags.matrix = kBt601;
  table.setups.push_back({.format = format_of(picture, table.stream.codec_name, {}, table.limits)});
  table.store.image_kind = kind;
}

void set_frames(int64_t count, Ratio rate, Table& table) {
  const Ratio period{rate.denominator, rate.numerator};
  table.ranks.resize(count);
  std::iota(table.ranks.begin(), table.ranks.end(), 0);
  table.packet_of_frame = table.entries = table.keyframes = table.ranks;
  table.intact_packets = count;
  table.pts.resize(count);
  std::ranges::transform(table.ranks, table.pts.begin(), [&](int64_t frame) { return period.times(frame); });
  table.end = period.times(count), table.durations.assign(count, period.times(1));
  table.claims = {0, period, 0, table.end, count, rate.times(1)};
}

std::optional<Failure> fault_of(const std::optional<Image>& image, const Store& store, int64_t frame) {
  if (image && image->state == Image::kWhole) return std::nullopt;
  const std::string subject = store.name_of_image(frame);
  if (!image) return Failure{Failure::kNotAVideo, subject + " is not a JPEG, PNG, WebP, BMP or TIFF file"};
  if (image->state == Image::kCutShort) return Failure{Failure::kTruncated, subject + " is cut short"};
  if (image->state == Image::kMalformed) return Failure{Failure::kDamaged, subject + " is damaged (it is malformed)"};
  const std::string what(image->state == Image::kAnimation ? "an animation" : image->oddity);
  return Failure{Failure::kNotAVideo, subject + " is " + what + "; save it as an ordinary JPEG or PNG"};
}

// It is bound only when it is needed, since few datasets need it.
struct Zlib {
  Zlib() {
    const Symbols bind("libz.so.1");
    bind(uncompress, "uncompress"), bind(crc32, "crc32");
  }

  int (*uncompress)(uint8_t* to, unsigned long* room, const uint8_t* from, unsigned long size);
  unsigned long (*crc32)(unsigned long start, const uint8_t* bytes, unsigned size);
};

// FFmpeg's PNG decoder takes an interlaced picture for whole once its last pass has begun, and fills in the rows that
// are missing. So the data is inflated here first, to count it.
bool has_all_rows(const Image& image, const Limits& limits) {
  constexpr int kDataError = -3;
  if (!image.interlaced) return true;
  check_size(image.kind.width, image.kind.height, limits);  // which bounds the memory that counting takes
  const Image::Interlaced& rows = *image.interlaced;
  Buffer deflated;
  for (const Bytes chunk : rows.chunks) append(deflated, chunk);
  const auto inflated = std::make_unique_for_overwrite<uint8_t[]>(rows.size);
  unsigned long size = rows.size;
  return Zlib().uncompress(inflated.get(), &size, deflated.data(), deflated.size()) != kDataError && size == rows.size;
}

}  // namespace

std::unique_ptr<Table> table_from_image(const Access& access, const Limits& limits) {
  // Motion JPEG starts like an image and may be of any size. This much is nearly always enough to tell the two apart.
  constexpr int64_t kFirstRead = 64 << 20;
  const int64_t size = access.file.size;
  const Pieces start = access.read(0, std::min<int64_t>(size, kImageSignatureSize));
  if (image_codec(start.each[0]).empty()) return nullptr;
  std::optional<Image> image;
  for (int64_t count = kFirstRead;; count = std::min(4 * count, kMaxImageBytes)) {
    const Pieces pieces = count < size ? access.read(0, count) : access.file.read_whole(access.abandoned);
    image = read_image(pieces.each[0]);
    if (!image || image->state == Image::kAnimation || starts_stream(*image, pieces.each[0])) return nullptr;
    if (count >= size) break;
    if (count == kMaxImageBytes) throw Failure{Failure::kOverLimit, "it is an image file of 1 GiB or more"};
  }
  auto table = std::make_unique<Table>();
  table->limits = limits, table->store.image_bytes = size;
  const auto fault = fault_of(image, table->store, 0);
  if (fault && (!image->kind.width || fault->kind == Failure::kNotAVideo)) throw *fault;
  if (fault) table->faults.push_back({{0, 1}, *fault});
  describe(image->kind, *table);
  set_frames(1, kStillRate, *table);
  return table;
}

std::unique_ptr<Table> table_from_sequence(Source source, const Limits& limits, const Abandoned& abandoned) {
  constexpr int64_t kMaxFilesTried = 32;  // or a wrong template would be tried on every frame
  const Ratio rate{source.sequence->rate[0], source.sequence->rate[1]};
  auto table = std::make_unique<Table>();
  table->limits = limits;
  const ImageFiles& files = *(table->store.images = std::make_shared<ImageFiles>(std::move(source), abandoned));
  check_frame_count(files.size(), limits);
  if (files.size() == 0) throw Failure{Failure::kNotAVideo, "its count of frames is 0"};
  for (int64_t frame = 0; frame < std::min(files.size(), kMaxFilesTried); ++frame) {
    const Pieces file = files.read(frame, true, abandoned);
    const auto image = file.each.empty() ? std::nullopt : read_image(file.each[0]);
    if (fault_of(image, table->store, frame)) continue;
    table->store.image_bytes = file.each[0].size();
    describe(image->kind, *table);
    set_frames(files.size(), rate, *table);
    return table;
  }
  // No file was usable. Reading the first again throws the reason, unless it has been mended meanwhile.
  whole_image(*table, 0, files.read(0, false, abandoned).each.at(0));
  throw Failure{Failure::kChanged, "its first file was written while it was being opened"};
}

Image whole_image(const Table& table, int64_t frame, Bytes file) {
  auto image = read_image(file);
  if (auto fault = fault_of(image, table.store, frame)) throw std::move(*fault);
  if (!has_all_rows(*image, table.limits)) throw table.damage(frame, "some of its pixels are missing");
  return std::move(*image);
}

bool is_spoilt_png(const Table& table, Bytes packet) {
  const Stream& stream = table.stream;
  if (!stream.is_png()) return false;
  const Image image = read_png_frame(stream.codec_name == "apng" ? stream.extradata : Bytes(), packet);
  const auto is_palette = [](Bytes chunk) { return as_text(chunk.subspan(4, 4)) == "PLTE"; };
  if (image.kind.pixel_format == "pal8" && std::ranges::none_of(image.parts, is_palette)) return true;
  const auto is_intact = [zlib = Zlib()](Bytes chunk) {  // The checksum comes last, and leaves out the length.
    return zlib.crc32(0, chunk.data() + 4, chunk.size() - 8) == ByteReader(chunk.last(4)).big_endian(4);
  };
  return !std::ranges::all_of(image.parts, is_intact) || !has_all_rows(image, table.limits);
}

std::shared_ptr<const Table> table_for(const Image::Kind& kind, const std::shared_ptr<const Table>& table) {
  if (kind == table->store.image_kind) return table;
  const auto other = std::make_shared<Table>();
  other->claims = table->claims, other->limits = table->limits, other->store = table->store;
  other->setups = table->setups;
  describe(kind, *other);
  // Framings are in pixels of the upright first picture, whose size stays in the first setup.
  PictureFormat& first = other->setups[0].format;
  if (other->orientation.transposed != table->orientation.transposed) std::swap(first.width, first.height);
  return other;
}

}  // namespace torchvid
