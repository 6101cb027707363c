// The elements of Matroska (RFC 9559), on the EBML of RFC 8794.
#pragma once

#include <bit>
#include <optional>

#include "parse/readers.h"

namespace torchvid::ebml {

// clang-format off
enum Id : uint64_t {
  kEbml = 0x1a45dfa3, kSegment = 0x18538067, kVoid = 0xec, kChecksum = 0xbf,
  kInfo = 0x1549a966, kTracks = 0x1654ae6b, kCluster = 0x1f43b675, kSeekHead = 0x114d9b74, kCues = 0x1c53bb6b,
  kTags = 0x1254c367, kChapters = 0x1043a770, kAttachments = 0x1941a469, kTimestampScale = 0x2ad7b1,
  kTrackEntry = 0xae, kTrackNumber = 0xd7, kTrackType = 0x83, kCodecId = 0x86, kCodecPrivate = 0x63a2,
  kDefaultDuration = 0x23e383, kVideo = 0xe0, kCodecDelay = 0x56aa, kContentEncodings = 0x6d80,
  kTrackTimestampScale = 0x23314f, kBlockAdditionMapping = 0x41e4, kTrackOperation = 0xe2,
  kPixelWidth = 0xb0, kPixelHeight = 0xba, kDisplayWidth = 0x54b0, kDisplayHeight = 0x54ba, kDisplayUnit = 0x54b2,
  kFlagInterlaced = 0x9a, kFieldOrder = 0x9d, kColour = 0x55b0,
  kMatrix = 0x55b1, kRange = 0x55b9, kTransfer = 0x55ba, kPrimaries = 0x55bb,
  kTimestamp = 0xe7, kPosition = 0xa7, kPrevSize = 0xab, kSimpleBlock = 0xa3, kBlockGroup = 0xa0, kBlock = 0xa1,
  kBlockDuration = 0x9b, kReferenceBlock = 0xfb, kDiscardPadding = 0x75a2, kBlockAdditions = 0x75a1,
  kReferencePriority = 0xfa, kCodecState = 0xa4, kSlices = 0x8e, kSilentTracks = 0x5854,
};
// clang-format on

// A variable-length integer, with the bit that marks its length. Zero if there is none.
inline uint64_t read_marked(ByteReader& reader) {
  const uint8_t first = reader.rest().empty() ? 0x80 : reader.rest()[0];
  return first ? reader.big_endian(std::countl_zero(first) + 1) : 0;
}

inline uint64_t unmarked(uint64_t value) { return value ^ std::bit_floor(value); }

struct Header {
  uint64_t id;
  std::optional<int64_t> size;  // of the body; a live stream leaves it open
};

inline std::optional<Header> read_header(ByteReader& reader) {
  const uint64_t id = read_marked(reader), size = read_marked(reader);
  if (!id || !size) return std::nullopt;
  return Header{id, std::has_single_bit(size + 1) ? std::nullopt : std::optional<int64_t>(unmarked(size))};
}

inline bool is_filler(uint64_t id) { return id == kVoid || id == kChecksum; }

}  // namespace torchvid::ebml
