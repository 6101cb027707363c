// Reads the headers of every packet of a stream, and builds the frame table from what they say.
#pragma once

#include <map>

#include "index/table.h"
#include "parse/inspector.h"

namespace torchvid {

inline constexpr int64_t kNoTicks = INT64_MIN;

// What the container says of a packet. Mirrored by torchvid.engine.scan.
struct PacketMarks {
  int64_t ticks = kNoTicks;
  int64_t duration = 0;
  int64_t is_key = 0;      // containers often get this wrong
  int64_t is_cut = 0;      // hidden by an edit list
  int64_t is_corrupt = 0;  // data is missing in it, or just after it
};

// What the container's framing shows to be missing at its ends. Mirrored by torchvid.engine.losses.
struct Shortfall {
  bool lacks_start = false, lacks_end = false;  // packets are missing there
  bool is_short = false;                        // the file is cut short, whether or not that has cost packets
  std::optional<double> stated_end;             // seconds
};

// What the container and the first picture say about the whole stream.
struct Probe {
  Claims claims;
  Glimpse first;
  Ratio pixel_aspect;
  Crop crop = {};
  double period = 0;  // the seconds between frames that have no times
  bool is_intra_only = false;
  Shortfall shortfall = {};
};

class Survey {
 public:
  // `record` is the container's description of the codec. It replaces the stream's `length_size`.
  Survey(Stream stream, Bytes record, const Limits& limits);

  // Takes the next packet, and returns it in the form that decoders take, until the next call.
  Bytes take(Bytes packet);
  // These apply from the next packet on.
  void take_record(Bytes record);
  void take_palette(Bytes palette) { palettes[size()].assign(palette.begin(), palette.end()); }

  // Each change of a stream's headers or format costs a copy of all its headers. A crafted file could make that grow
  // with the square of its size, so this refuses copies that add up to much more than the packets themselves.
  void check_header_copies(int64_t bytes) const;

  int64_t size() const { return facts.size(); }
  int64_t flags(int64_t packet) const { return facts[packet].flags; }

  Stream stream;
  const Limits limits;
  std::vector<PacketFacts> facts;
  int64_t total_bytes = 0;
  Messages first_messages;                      // the record's, overridden by those of the first entry
  std::map<int64_t, Buffer> headers, palettes;  // by the packet from which each is in force

  // Whoever finds the packets fills these in.
  std::vector<PacketMarks> marks;
  Store store;
  Probe probe;

 private:
  void keep_headers(Buffer current);

  std::unique_ptr<Inspector> inspector_;
  int64_t header_bytes_ = 0;
  Buffer payload_;
  std::optional<int64_t> entry_order_;
};

// Builds the table from the bitstream, and where that cannot tell, by decoding. The pictures that are shown before an
// entry are taken to come within `leading_packets` of it.
std::unique_ptr<Table> table_of(Survey& survey, const Access& access, int64_t leading_packets);

}  // namespace torchvid
