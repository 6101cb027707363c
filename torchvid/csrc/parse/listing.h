// Lists the video packets of an ordinary Matroska, WebM or AVI file of any size, in one pass.
#pragma once

#include <functional>
#include <optional>

#include "codec.h"
#include "packets.h"
#include "parse/readers.h"

namespace torchvid {

// Zero stands for what the file does not say.
struct ListedTrack {
  int64_t stream_index = 0;
  Codec codec = Codec::kOther;
  int64_t codec_tag = 0, bits_per_coded_sample = 0;
  int64_t tick_numerator = 0, tick_denominator = 0;      // seconds
  int64_t period_numerator = 0, period_denominator = 0;  // seconds
  int64_t frame_count = 0, bit_rate = 0;
  int64_t width = 0, height = 0;
  int64_t pixel_width = 0, pixel_height = 0;
  int64_t range = 0;  // FFmpeg's code
  int64_t primaries = kUnspecifiedColour, transfer = kUnspecifiedColour, matrix = kUnspecifiedColour;
  int64_t has_audio = 0;  // whether the file also has a sound track
};

// A file. The listers make many small reads, each starting no earlier than the last, so it should read ahead.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual int64_t size() const = 0;
  // Exactly these bytes, valid until the next call. The caller has checked that they lie within the file.
  virtual Bytes at(int64_t offset, int64_t size) = 0;
};

struct Listing {
  ListedTrack track;
  Buffer configuration;
  std::vector<Span> spans;  // none is empty, and there is at least one
  std::vector<int64_t> ticks, durations;
};

// Called for each video packet in order, while its bytes are in memory. The codec and the configuration are final by
// the first call, and so_far.spans.back() is this packet. The file may yet turn out to be unusual.
using PacketVisitor = std::function<void(const Listing& so_far, Bytes packet)>;

// Each says what FFmpeg's demuxer would, or nothing if the file is at all out of the ordinary. Whatever `file` or
// `visit` throws passes through, except Unusual.
std::optional<Listing> list_matroska(ByteSource& file, const PacketVisitor& visit);
std::optional<Listing> list_avi(ByteSource& file, const PacketVisitor& visit);

// Thrown by expect(), in a lister or in its visitor. The lister then returns nothing, which leaves the file to FFmpeg.
struct Unusual {};

// The most that a lister asks of a ByteSource at once.
inline constexpr int64_t kLargestListedPacket = 256 << 20, kLargestListedHeader = 16 << 20;

inline void expect(bool is_ordinary) {
  if (!is_ordinary) throw Unusual();
}

}  // namespace torchvid
