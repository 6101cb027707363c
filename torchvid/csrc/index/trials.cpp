#include "index/trials.h"

#include <cstring>
#include <utility>

#include "index/decoder.h"
#include "parse/inspector.h"

namespace torchvid {
namespace {

using libav::api;

// The pictures that a packet, or null for the end, brings out. Nothing if the decoder reports an error.
std::optional<std::vector<libav::Owned<libav::Frame>>> decode(libav::Context* context, const libav::Packet* packet) {
  std::vector<libav::Owned<libav::Frame>> frames;
  int result = api().send_packet(context, packet);
  while (result >= 0) {
    auto frame = libav::own(api().allocate_frame());
    if ((result = api().receive_frame(context, frame.get())) >= 0) frames.push_back(std::move(frame));
  }
  if (result != -EAGAIN && result != libav::kEndOfFile) return std::nullopt;
  return frames;
}

int64_t option(libav::Context* context, const char* name) {
  int64_t value = 0;
  api().get_integer(context, name, 0, &value);
  return value;
}

Glimpse describe(const libav::Frame& frame, libav::Context* context, const FfmpegTags& container) {
  Glimpse seen{frame.width, frame.height, libav::layout_of(frame.format).name, frame.chroma_location - 1,
               FfmpegTags{frame.range, frame.primaries, frame.transfer, frame.matrix}};
  // Some decoders overwrite a tag even where the bitstream has none.
  const Colour mixed = FfmpegTags{option(context, "color_range"), option(context, "color_primaries"),
                                  option(context, "color_trc"), option(context, "colorspace")}
                           .colour()
                           .over(container.colour());
  seen.stream_tags = FfmpegTags::of(mixed);
  if (const libav::SideData* matrix = api().find_side_data(&frame, libav::kDisplayMatrixData)) {
    seen.display_matrix.resize(matrix->size / sizeof(int32_t));
    std::memcpy(seen.display_matrix.data(), matrix->data, seen.display_matrix.size() * sizeof(int32_t));
  }
  libav::Rational aspect{};
  api().get_rational(context, "aspect", 0, &aspect);
  seen.pixel_aspect = {aspect.numerator, aspect.denominator};
  return seen;
}

}  // namespace

std::vector<Outcome> try_decoding(const Table& table, int64_t count, const Access& access) {
  const PictureFormat& first = table.setups[0].format;
  DecoderOptions options = decoder_options(table.stream, first.width, first.height, 1, table.limits);
  options["skip_loop_filter"] = options["skip_idct"] = "all";
  const auto context = open_decoder(table.stream, options);
  std::vector<Outcome> outcomes;
  const auto feed = [&](const libav::Packet* packet) {
    throw_if(access.abandoned);
    const auto frames = context ? decode(context.get(), packet) : std::nullopt;
    if (!frames) return packet ? outcomes.push_back({.packet = packet->pts, .failed = true}) : void();
    for (const auto& frame : *frames) {
      const bool is_keyframe = frame->flags & libav::Frame::kKey && frame->type == libav::Frame::kIntra;
      if (frame->pts >= 0 && frame->pts < count) outcomes.push_back({frame->pts, is_keyframe});
    }
  };
  std::unique_ptr<Inspector> inspector;
  const Setup* unsent = nullptr;
  Buffer payload;
  table.store.for_each_packet(access, count, table.limits, [&](int64_t number, Bytes packet) {
    if (const Setup& setup = table.setup_at(number); setup.first_packet == number) {
      inspector = make_inspector(table.stream.codec, table.stream.length_size, setup.headers), unsent = &setup;
    }
    payload.clear();
    inspector->inspect(packet, payload);
    if (payload.empty()) return;
    const Setup* setup = std::exchange(unsent, nullptr);
    feed(make_packet(setup ? setup->headers : Bytes(), payload, number, setup ? setup->palette : Bytes()).get());
  });
  feed(nullptr);
  return outcomes;
}

std::optional<Glimpse> glimpse(const Stream& stream, Bytes headers, Bytes keyframe, const Limits& limits, int64_t width,
                               int64_t height, const FfmpegTags& container) {
  DecoderOptions options = decoder_options(stream, width, height, 1, limits);
  options["skip_loop_filter"] = "all";
  options["color_range"] = std::to_string(container.range);
  options["color_primaries"] = std::to_string(container.primaries);
  options["color_trc"] = std::to_string(container.transfer);
  options["colorspace"] = std::to_string(container.matrix);
  const auto context = open_decoder(stream, options);
  if (!context || keyframe.empty()) return std::nullopt;
  auto frames = decode(context.get(), make_packet(headers, keyframe, 0, {}).get());
  if (frames && frames->empty()) frames = decode(context.get(), nullptr);
  if (!frames || frames->empty()) return std::nullopt;
  return describe(*frames->front(), context.get(), container);
}

}  // namespace torchvid
