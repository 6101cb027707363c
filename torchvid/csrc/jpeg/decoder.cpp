// ITU-T T.81, annexes B and F.2.
#include "jpeg/decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "jpeg/transform.h"
#include "parse/jpeg.h"

namespace torchvid::jpeg {
namespace {

const auto kScales = [] {
  std::array<float, 64> scales;
  for (int place = 0; place < 64; ++place) scales[place] = scale_of(place / 8) * scale_of(place % 8);
  return scales;
}();

int64_t units_in(int64_t samples, int blocks) { return (samples + 8 * blocks - 1) / (8 * blocks); }

}  // namespace

std::optional<Picture> Decoder::decode(Bytes file) {
  headers_ = {};
  ByteReader segments(file);
  for (segments.take(2);;) {
    const uint8_t marker = segments.big_endian(2);
    ByteReader fields(segments.take(segments.big_endian(2) - 2));
    if (!segments.ok()) return std::nullopt;
    if (marker == kScan) return read_scan_header(fields) && unstuff(segments.rest()) ? decode_scan() : std::nullopt;
    if (marker == kRestartInterval) headers_.restart_interval = fields.big_endian(2);
    const bool is_usual = marker == kBaseline        ? read_frame(fields)
                          : marker == kQuantisers    ? read_quantisers(fields)
                          : marker == kHuffmanTables ? read_tables(fields)
                                                     : marker == kRestartInterval;
    if (!is_usual) return std::nullopt;
  }
}

bool Decoder::read_frame(ByteReader fields) {
  if (fields.big_endian(1) != 8 || headers_.component_count) return false;
  headers_.height = fields.big_endian(2), headers_.width = fields.big_endian(2);
  const size_t count = fields.big_endian(1);
  if (count != 1 && count != 3) return false;
  headers_.component_count = count;
  for (int largest = 2; Component& component : std::span(headers_.components, count)) {
    component.name = fields.big_endian(1);
    const int sampling = fields.big_endian(1);
    component.across = count > 1 ? sampling >> 4 : 1, component.down = count > 1 ? sampling & 15 : 1;
    component.quantisers = fields.big_endian(1);
    const auto [fewest, most] = std::minmax(component.across, component.down);
    if (fewest < 1 || most > std::exchange(largest, 1) || component.quantisers >= std::size(quantisers_)) return false;
  }
  return fields.ok() && headers_.width && headers_.height;
}

bool Decoder::read_quantisers(ByteReader fields) {
  while (!fields.rest().empty()) {
    const size_t number = fields.big_endian(1);  // with the precision above it, which must be 8 bits
    const Bytes steps = fields.take(64);
    if (number >= std::size(quantisers_) || !fields.ok()) return false;
    for (int at = 0; at < 64; ++at) quantisers_[number][kZigzag[at]] = steps[at] * kScales[kZigzag[at]];
    headers_.has_quantisers[number] = true;
  }
  return true;
}

bool Decoder::read_tables(ByteReader fields) {
  while (!fields.rest().empty()) {
    const size_t name = fields.big_endian(1), is_ac = name >> 4, number = name & 15;
    const Bytes counts = ByteReader(fields).take(16);
    const Bytes definition = fields.take(std::accumulate(counts.begin(), counts.end(), 16));
    if (is_ac > 1 || number > 1 || !fields.ok() || !tables_[is_ac][number].define(definition, is_ac)) return false;
    headers_.has_table[is_ac][number] = true;
  }
  return true;
}

bool Decoder::read_scan_header(ByteReader fields) {
  constexpr uint64_t kWholeBlocks = 0x003f00;
  if (!headers_.component_count || fields.big_endian(1) != headers_.component_count) return false;
  for (Component& component : std::span(headers_.components, headers_.component_count)) {
    if (fields.big_endian(1) != component.name || !headers_.has_quantisers[component.quantisers]) return false;
    const size_t numbers = fields.big_endian(1), dc = numbers >> 4, ac = numbers & 15;
    if (dc > 1 || ac > 1 || !headers_.has_table[0][dc] || !headers_.has_table[1][ac]) return false;
    component.dc = &tables_[0][dc], component.ac = &tables_[1][ac];
  }
  return fields.big_endian(3) == kWholeBlocks;
}

bool Decoder::unstuff(Bytes scan) {
  data_.clear(), stops_.clear();
  while (const auto* mark =
             scan.empty() ? nullptr : static_cast<const uint8_t*>(memchr(scan.data(), 0xff, scan.size() - 1))) {
    const uint8_t code = mark[1];
    data_.insert(data_.end(), scan.data(), mark + (code == 0));
    scan = scan.subspan(mark + 2 - scan.data());
    if (code == 0) continue;
    const bool restarts = code == kFirstRestart + stops_.size() % 8;
    stops_.push_back(data_.size());
    if (!restarts) return data_.resize(data_.size() + Bits::kBlockBytes), code == kEnd;
  }
  return false;
}

std::optional<Picture> Decoder::decode_scan() {
  const std::span components(headers_.components, headers_.component_count);
  const Component& luma = components[0];
  const int64_t across = units_in(headers_.width, luma.across), down = units_in(headers_.height, luma.down);
  int64_t blocks = 0;
  for (const Component& component : components) blocks += across * down * component.across * component.down;
  if (blocks > 4 * std::ssize(data_)) return std::nullopt;  // each takes at least two bits
  samples_.resize(64 * blocks);
  Picture picture{.width = headers_.width,
                  .height = headers_.height,
                  .chroma_shift_x = luma.across - 1,
                  .chroma_shift_y = luma.down - 1,
                  .chroma_step = 1,
                  .depth = 8};
  uint8_t* next = samples_.data();
  for (int plane = 0; Component& component : components) {
    picture.planes[plane] = component.plane = next;
    picture.pitches[plane++] = component.pitch = 8 * across * component.across;
    next += component.pitch * 8 * down * component.down;
  }
  auto variant = &Decoder::decode_units;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) variant = &Decoder::decode_units_with_avx2;
#endif
  return (this->*variant)(across, across * down) ? std::optional(picture) : std::nullopt;
}

bool Decoder::decode_units(int64_t across, int64_t count) {
  // One block of a unit.
  struct Part {
    alignas(32) int32_t coefficients[72];
    Component component;
    int64_t index, offset;  // of its component; and in that one's plane, from the unit's corner
  };
  Part parts[6] = {};
  size_t part_count = 0;
  for (size_t index = 0; index < headers_.component_count; ++index) {
    const Component& component = headers_.components[index];
    for (int block = 0; block < component.across * component.down; ++block) {
      const int64_t offset = 8 * (block / component.across * component.pitch + block % component.across);
      parts[part_count++] = {{}, component, static_cast<int64_t>(index), offset};
    }
  }
  const int64_t interval = headers_.restart_interval ? headers_.restart_interval : count;
  if (std::ssize(stops_) != (count + interval - 1) / interval) return false;
  const uint8_t* start = data_.data();
  for (int64_t x = 0, y = 0; const size_t offset : stops_) {
    const uint8_t* const stop = data_.data() + offset;
    Bits bits(std::exchange(start, stop));
    int16_t levels[3] = {};
    for (int64_t left = std::min(interval, count - y * across - x); left > 0; --left) {
      for (Part& part : std::span(parts, part_count)) {
        const bool is_valid =
            read_block(bits, *part.component.dc, *part.component.ac, levels[part.index], part.coefficients);
        if (!is_valid || bits.position() > stop) return false;
      }
      // Only now, since a vector cannot be loaded until the single values that it holds have been stored.
      for (Part& part : std::span(parts, part_count)) {
        const Component& own = part.component;
        uint8_t* const corner = own.plane + 8 * (y * own.down * own.pitch + x * own.across);
        write_block(part.coefficients, quantisers_[own.quantisers], corner + part.offset, own.pitch);
      }
      if (++x == across) x = 0, ++y;
    }
    if (bits.position() != stop) return false;
  }
  return true;
}

#ifdef __x86_64__
// Without fused multiplications, which would round otherwise than on other processors.
__attribute__((flatten, target("avx2,bmi2"))) bool Decoder::decode_units_with_avx2(int64_t across, int64_t count) {
  return decode_units(across, count);
}
#endif

}  // namespace torchvid::jpeg
