// Feeds mutated copies of real inputs to everything in csrc/parse. tests/test_fuzz.py builds it with sanitizers.
// Usage: fuzz_parsers SEED ROUNDS FILE...
// A file holds a codec (0 for a container) and a length size, a byte each, and then pieces, each after a 4-byte length:
// a moov box or a whole file, or a configuration record followed by packets.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <utility>

#include "mutate.h"
#include "parse/audit.h"
#include "parse/images.h"
#include "parse/inspector.h"
#include "parse/listing.h"
#include "parse/mp4.h"
#include "parse/tiles.h"

namespace {

using namespace torchvid;
using namespace torchvid::driver;

struct Input {
  Codec codec;
  size_t length_size;
  std::vector<Buffer> pieces;
};

void require(bool condition, const char* claim) {
  if (!condition) throw std::logic_error(claim);
}

Input read_input(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const Buffer bytes(std::istreambuf_iterator<char>(file), {});
  ByteReader reader(bytes);
  Input input{Codec(reader.big_endian(1)), reader.big_endian(1), {}};
  while (!reader.rest().empty()) append(input.pieces.emplace_back(), reader.take(reader.big_endian(4)));
  require(reader.ok() && !input.pieces.empty(), "the input file is whole");
  return input;
}

void parse_box(Bytes moov) try {
  constexpr int64_t kMaxSamples = 100'000;
  if (const auto sound = parse_sound_track(moov, std::nullopt, kMaxSamples, 1 << 20)) {
    require(sound->header.timescale > 0 && sound->begin < sound->end && !sound->samples.empty(), "a sound is heard");
    for (const Sample& sample : sound->samples) require(sample.offset >= 0 && sample.size > 0, "a packet has a place");
  }
  for (const Track& track : parse_moov(moov, kMaxSamples)) {
    require(track.header.timescale > 0 && std::ssize(track.samples) <= kMaxSamples, "a track is within bounds");
    bool shows_something = false;
    for (const Sample& sample : track.samples) {
      require(sample.offset >= 0 && sample.size > 0 && sample.duration >= 0, "a sample has a place");
      shows_something |= sample.is_shown;
    }
    require(shows_something, "a track shows a frame");
    read_configuration(Codec::kHevc, track.configuration);
  }
} catch (const TooManySamples&) {
}

// Each read is a fresh allocation that frees the one before, so that the use of stale bytes is seen.
class CopyingSource : public ByteSource {
 public:
  explicit CopyingSource(Bytes file) : file_(file) {}

  int64_t size() const override { return file_.size(); }

  Bytes at(int64_t offset, int64_t size) override {
    require(offset >= last_offset_, "reads go forwards");
    require(size >= 0 && offset + size <= std::ssize(file_), "a read lies within the file");
    last_offset_ = offset;
    return copy_ = Buffer(file_.begin() + offset, file_.begin() + offset + size);
  }

 private:
  Bytes file_;
  Buffer copy_;
  int64_t last_offset_ = 0;
};

void list_packets(Bytes file) {
  for (const bool is_avi : {false, true}) {
    CopyingSource source(file);
    size_t visits = 0;
    Listing first;
    const PacketVisitor visit = [&](const Listing& so_far, Bytes packet) {
      require(so_far.spans.size() == ++visits, "each packet is visited once");
      const auto [offset, size] = so_far.spans.back();
      require(offset >= 0 && size > 0 && offset + size <= std::ssize(file), "a packet lies within the file");
      require(std::ranges::equal(packet, file.subspan(offset, size)), "a packet is what its span holds");
      if (visits == 1) first = so_far;
    };
    const auto listing = is_avi ? list_avi(source, visit) : list_matroska(source, visit);
    if (!listing) continue;
    require(visits > 0 && listing->spans.size() == visits, "every packet is visited");
    require(listing->ticks.size() == visits && listing->durations.size() == visits, "each packet has a time");
    require(listing->track.tick_numerator > 0 && listing->track.tick_denominator > 0, "a tick has a length");
    require(listing->track.codec == first.track.codec && listing->configuration == first.configuration,
            "the codec is known by the first packet");
  }
}

void audit_framing(Bytes file) {
  for (const char* container : {"matroska", "mpegts", "mov,", "avi", "flv", "mpeg", "ogg", "asf", "apng"}) {
    const auto audit = make_audit(container, file.size(), 256);
    for (int64_t at = 0; at < std::ssize(file);) {
      const Buffer window(file.begin() + at, file.begin() + std::min(at + Audit::kLookahead + 1000, file.size()));
      const int64_t next = audit->take(window);
      require(std::exchange(at, next) < next, "an audit moves on");
    }
    for (const Seam& seam : audit->seams)
      require(seam.offset >= 0 && seam.offset <= std::ssize(file), "a seam lies within the file");
  }
}

void parse_image(Bytes file) {
  const auto image = read_image(file);
  if (!image) return;
  require(image->end > 0 && image->end <= file.size(), "an image ends within its file");
  require(image->state != Image::kWhole || (image->kind.width > 0 && image->kind.height > 0), "an image has a size");
  require(image->kind.exif_orientation >= 1 && image->kind.exif_orientation <= 8, "an orientation is one of eight");
  Buffer payload;
  for (const Bytes part : image->parts) append(payload, part);
  starts_stream(*image, file);
}

void check_frames(const CodedFrames& frames, int64_t packet_size) {
  for (int64_t end = 0; const CodedFrame& frame : frames) {
    require(frame.bytes.offset >= end && frame.bytes.size > 0, "a packet's frames follow each other");
    require((end = frame.bytes.offset + frame.bytes.size) <= packet_size, "a frame lies within its packet");
  }
}

void inspect_packets(const Input& input) {
  Configuration configuration{input.length_size, input.pieces[0], {}};
  if (input.codec == Codec::kH264 || input.codec == Codec::kHevc) {
    configuration = read_configuration(input.codec, input.pieces[0]);
    const auto& format = configuration.format;
    require(!format || (format->width > 0 && format->height > 0 && format->chroma_format <= 3), "a format is usable");
  }
  auto inspector = make_inspector(input.codec, configuration.length_size, configuration.headers);
  const auto tiles = make_tile_checker(input.codec, read_configuration(input.codec, input.pieces[0]).headers);
  for (const Buffer& packet : std::span(input.pieces).subspan(1)) {
    Buffer payload;
    require(inspector->inspect(packet, payload).flags >= 0, "flags are not negative");
    check_frames(inspector->frames, payload.size());
    if (tiles) tiles->is_plausible(packet), check_frames(tiles->frames, packet.size());
    if (below(8) == 0) inspector = make_inspector(input.codec, configuration.length_size, inspector->headers());
  }
}

}  // namespace

int main(int count, char** arguments) {
  generator.seed(std::stoull(arguments[1]));
  std::vector<Input> inputs;
  for (int i = 3; i < count; ++i) inputs.push_back(read_input(arguments[i]));
  const long rounds = std::stol(arguments[2]);
  for (long round = 0; round < rounds; ++round) {
    Input input = inputs[below(inputs.size())];
    for (size_t edits = 1 + below(6); edits > 0; --edits) {
      Buffer& piece = input.pieces[below(below(2) ? input.pieces.size() : std::min<size_t>(input.pieces.size(), 2))];
      mutate(piece);
      piece.shrink_to_fit();  // so that reading past its end is seen
    }
    if (below(16) == 0) input.codec = Codec(below(static_cast<size_t>(Codec::kMpeg2) + 1));
    if (input.codec == Codec::kOther) {
      parse_box(input.pieces[0]);
      list_packets(input.pieces[0]);
      parse_image(input.pieces[0]);
      if (below(8) == 0) audit_framing(input.pieces[0]);
    } else {
      inspect_packets(input);
    }
  }
  std::printf("%ld rounds\n", rounds);
}
