// Decodes the usual JPEG, in about half the time that FFmpeg or libjpeg-turbo takes: baseline, in one scan, and grey or
// YCbCr. It gives up at anything else and at any flaw, which leaves FFmpeg the judge of damage.
#pragma once

#include <optional>

#include "jpeg/huffman.h"
#include "kernel/records.h"

namespace torchvid::jpeg {

// It keeps memory and Huffman tables between pictures, but nothing that could change one.
class Decoder {
 public:
  // Takes the `parts` of parse/images.h, whose size has been checked. The result lasts until the next call.
  std::optional<Picture> decode(Bytes file);

  size_t bytes_held() const { return samples_.capacity() + data_.capacity(); }

 private:
  struct Component {
    uint8_t name, quantisers;
    int across, down;  // its blocks in each unit of the scan
    const HuffmanTable *dc, *ac;
    uint8_t* plane;
    int64_t pitch;
  };

  // What one file has said so far.
  struct Headers {
    int64_t width = 0, height = 0, restart_interval = 0;
    size_t component_count = 0;
    Component components[3] = {};
    bool has_quantisers[4] = {}, has_table[2][2] = {};
  };

  bool read_frame(ByteReader fields);
  bool read_quantisers(ByteReader fields);
  bool read_tables(ByteReader fields);
  bool read_scan_header(ByteReader fields);
  bool unstuff(Bytes scan);
  std::optional<Picture> decode_scan();
  bool decode_units(int64_t across, int64_t count);
  bool decode_units_with_avx2(int64_t across, int64_t count);

  Headers headers_;
  HuffmanTable tables_[2][2];  // DC and AC, by number
  alignas(32) float quantisers_[4][64];
  Buffer data_;                // the scan without its stuffing and markers
  std::vector<size_t> stops_;  // in that, of each restart interval
  Buffer samples_;
};

}  // namespace torchvid::jpeg
