// Reads what the planner must know of each packet from the bitstream itself, since containers' flags are often wrong.
#pragma once

#include <memory>

#include "codec.h"
#include "parse/coded_frames.h"
#include "parse/messages.h"
#include "parse/parameter_sets.h"

namespace torchvid {

enum PacketFlag : int64_t {
  kClosedEntry = 1 << 0,  // decoding can start here, and nothing later refers to anything earlier
  kOpenEntry = 1 << 1,    // the same, except that pictures shown before this one may refer further back
  kDroppable = 1 << 2,    // nothing refers to it
  kHidden = 1 << 3,       // it shows no picture
  kDamaged = 1 << 4,
  kIrregular = 1 << 5,           // only decoding can tell what it shows, and when
  kNewFormat = 1 << 6,           // its picture's format is not that of the picture before
  kNewHeaders = 1 << 7,          // an entry at which headers() has changed since the entry before
  kOwnHeaders = 1 << 8,          // it carries a sequence parameter set
  kDroppableIfLeading = 1 << 9,  // it may be left out only where it is shown before the entry
  kLacksReference = 1 << 10,     // a picture that it may refer to has been lost
  kSuspect = 1 << 11,            // it may be damaged in a way that only FFmpeg reports
  kIpt = 1 << 12,                // its picture is Dolby Vision's own, and not YCbCr
  kHasSlice = 1 << 13,           // H.264 and HEVC: the headers before its picture have all been seen
  kAnyEntry = kClosedEntry | kOpenEntry,
};

constexpr int64_t kUnannounced = kUnspecifiedColour;

struct PacketFacts {
  int64_t flags = 0;
  int64_t order = 0;  // ascends in the order in which pictures are shown
  // For an entry, a number that changes when the picture's format does, or zero if the entry says nothing of it. In
  // most codecs it is a digest of the headers. H.264 and HEVC keep the format in parameter sets, except for a transfer
  // function that an SEI message announces. So there it is that function's code, or kUnannounced for a new sequence
  // without such a message.
  int64_t format_digest = 0;
};

class Inspector {
 public:
  virtual ~Inspector() = default;

  // Takes packets in decoding order, and appends each to `payload` in the form that every engine takes. For H.264
  // and HEVC that has start codes, and only the units that decoding needs.
  virtual PacketFacts inspect(Bytes packet, Buffer& payload) = 0;

  // What a new decoder must be given first to carry on from here, with start codes.
  virtual Buffer headers() const { return {}; }

  // The order count that later ones are derived from. Copy it to an inspector that is to carry on from here.
  int64_t last_order = 0;

  // What the SEI messages of the last packet said.
  Messages messages;

  // The last packet's picture in HEVC, once an entry has been seen. For AV1, see TileChecker.
  CodedFrames frames;
};

std::unique_ptr<Inspector> make_inspector(Codec codec, size_t length_size, Bytes headers);
std::unique_ptr<Inspector> make_nal_inspector(Codec codec, size_t length_size, Bytes headers);

struct Configuration {
  size_t length_size = 0;
  Buffer headers;
  std::optional<SequenceFormat> format;
  Messages messages;
};

// Reads an avcC, hvcC or av1C record, or bare headers of those codecs. Other codecs have an empty configuration.
Configuration read_configuration(Codec codec, Bytes record);

// What comes before the first group or picture in a keyframe of MPEG-4 part 2.
Bytes mpeg4_headers(Bytes keyframe);

// The bytes of a keyframe that settle its format, if they are known to be few.
std::optional<Bytes> format_bytes(Codec codec, Bytes keyframe);

}  // namespace torchvid
