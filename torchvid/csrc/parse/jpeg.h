// The markers of ITU-T T.81, table B.1. Each follows a byte of 0xff.
#pragma once

#include <cstdint>

namespace torchvid::jpeg {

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

}  // namespace torchvid::jpeg
