// The frame table, which is the only authority on what frame i is. These words recur in index/ and plan/:
//
//   packet   One unit of the container's video stream. Packets are numbered in decoding order.
//   picture  What a decoder makes of a packet.
//   rank     A picture's place in the order of showing.
//   frame    A picture as users count them. Pictures that an edit list hides have a rank, but are no frames.
//   entry    A packet at which decoding can start. Its group of pictures is all that must be decoded from there.
//   leading  Of a picture: decoded after an entry but shown before it, so it may need the group before.
#pragma once

#include <atomic>
#include <functional>

#include "codec.h"
#include "index/formats.h"
#include "parse/images.h"
#include "storage/file.h"

namespace torchvid {

using Numbers = std::vector<int64_t>;

// What a decoder must be told before it sees a packet.
struct Stream {
  static Stream of(Codec codec, size_t length_size);

  bool is_png() const { return codec_name == "png" || codec_name == "apng"; }
  bool holds_vp8() const { return codec == Codec::kVp8 || codec_name.starts_with("webp"); }  // as lossy WebP does

  Codec codec = Codec::kOther;
  std::string codec_name, decoder_name;  // FFmpeg's
  size_t length_size = 0;                // of the length before each NAL unit
  Buffer extradata;
  int64_t codec_tag = 0, bits_per_coded_sample = 0;
  std::string pixel_format;
  bool is_images = false;  // its packets are the `parts` of parse/images.h
};

// The state that a decoder needs to start at any entry from `first_packet` on.
struct Setup {
  int64_t first_packet = 0;
  Buffer headers;
  PictureFormat format;
  Buffer palette = {};
  int64_t digest = 0;  // the PacketFacts::format_digest of its entries
};

// What the container says of the stream, which may be wrong. Mirrored by torchvid.engine.records.
struct Claims {
  int64_t stream_index = 0;
  Ratio time_base;
  std::optional<double> begin, duration;
  std::optional<int64_t> num_frames;
  std::optional<double> fps;
  std::optional<int64_t> bit_rate;
  bool has_audio = false;
};

// Something wrong with the file. Its frames, which may be none, keep their indices, and asking for one raises it.
struct Fault {
  Range frames;
  Failure failure;
};

class ImageFiles;

// Where a stream's packets are.
struct Store {
  // Each packet of the ranges, in turn.
  Pieces read(const Access& access, std::span<const Range> ranges, const Limits& limits) const;

  // Calls `visit` with the number and the bytes of each of the first `count` packets, and reads only some at a time.
  void for_each_packet(const Access& access, int64_t count, const Limits& limits,
                       const std::function<void(int64_t, Bytes)>& visit) const;

  // What messages call a frame that is an image.
  std::string name_of_image(int64_t frame) const;

  std::vector<Span> spans;  // where they lie whole, as in MP4, Matroska and AVI
  Object scattered;         // or else a torchvid.engine.scattered.ScatteredPackets, which demuxes them again

  // Or else each is a whole image file, which plan/images.h reads.
  std::optional<Image::Kind> image_kind = {};     // of the first
  int64_t image_bytes = 0;                        // likewise
  std::shared_ptr<const ImageFiles> images = {};  // null if the video's own file is the only one
};

// Refuses packets that add up to many times the file's size. A malicious index can point at the same bytes again and
// again; a real edit list repeats them only a few times.
void check_expansion(int64_t packet_bytes, int64_t file_size, const Limits& limits);
void check_frame_count(int64_t count, const Limits& limits);
[[noreturn]] void refuse_frame_count(const Limits& limits);

// One video stream.
struct Table {
  int64_t packet_count() const { return ranks.size(); }

  // The latest entry from which a packet's picture decodes correctly.
  int64_t entry_for(int64_t packet) const;
  // One past the last packet of a picture. The second of two fields may have a packet to itself.
  int64_t stop_after(int64_t packet) const;
  const Setup& setup_at(int64_t packet) const;
  // The height and the width of a frame before it is turned.
  std::array<int64_t, 2> cropped_size() const;
  // Pictures shown before this rank do not decode from `entry`.
  int64_t first_rank_from(int64_t entry) const;
  // The error to raise for a damaged packet. `evidence` is the decoder's complaint, or empty if the damage was seen in
  // the container or in the packet's headers.
  Failure damage(int64_t packet, std::string evidence = "") const;

  Stream stream;
  Claims claims;
  Limits limits;
  std::vector<Setup> setups;
  Crop crop;
  Orientation orientation;
  Ratio pixel_aspect;
  Store store;

  Numbers ranks;  // of each packet's picture, or kNoPicture
  Numbers packet_of_frame;
  Numbers entries;             // in ascending order; no frame comes from a packet before the first
  int64_t intact_packets = 0;  // how many lie within the file
  Numbers corrupt_packets;     // those in, before or after which data is missing
  std::vector<Fault> faults;

  // As in torchvid.timeline.Timeline.
  std::vector<double> pts;
  double end = 0;
  Numbers keyframes;
  std::vector<double> durations;  // each frame's, or none if the container does not give them all

  bool is_claimed = false;           // built from an MP4's index alone, so packets are checked against it when read
  bool is_irregular = false;         // packets and pictures fail to pair up, so only FFmpeg knows how to decode them
  bool may_hide_reordering = false;  // the container shows pictures in decoding order although the codec need not
  bool is_demuxed = false;           // by FFmpeg, and not by torchvid
  int64_t packets_decoded = 0;       // how many had to be decoded to find out their order

  // How many entries, from the first on, are known not to replace the container's parameter sets.
  mutable std::atomic<int64_t> plain_entries = 1;
};

}  // namespace torchvid
