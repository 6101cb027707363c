#include "index/decoder.h"

#include <algorithm>
#include <climits>
#include <functional>

namespace torchvid {
namespace {

using libav::api;

constexpr int64_t kUsualReordering = 4, kMostHeldBack = 16;  // pictures

// Whether the decoder needs what the container says of the stream. The other codecs describe themselves in packets.
bool takes_container_settings(Codec codec) { return !has_parameter_sets(codec) && codec != Codec::kAv1; }

void set_extradata(libav::Context* context, Bytes extradata) {
  const auto parameters = libav::own(api().allocate_parameters());
  if (extradata.size() > INT_MAX / 2 || api().read_parameters(parameters.get(), context) < 0) throw std::bad_alloc();
  parameters->extradata = static_cast<uint8_t*>(api().allocate_zeros(extradata.size() + libav::kPadding));
  std::ranges::copy(extradata, parameters->extradata ? parameters->extradata : throw std::bad_alloc());
  parameters->extradata_size = extradata.size();
  if (api().apply_parameters(context, parameters.get()) < 0) throw std::bad_alloc();
}

}  // namespace

// FFmpeg's H.264 and MPEG-4 decoders mark a picture as damaged only when the thread that decodes it has finished, and
// another thread may have given the picture out by then. So MPEG-4 gets one thread. H.264 can be told to hold pictures
// back until their threads have finished, but no more than kMostHeldBack of them.
int64_t usable_threads(Codec codec, int64_t threads) {
  if (codec == Codec::kMpeg4) return 1;
  return codec == Codec::kH264 ? std::min(threads, kMostHeldBack - kUsualReordering) : threads;
}

DecoderOptions decoder_options(const Stream& stream, int64_t width, int64_t height, int64_t threads,
                               const Limits& limits) {
  threads = usable_threads(stream.codec, threads);
  DecoderOptions options{{"threads", std::to_string(threads)},
                         {"thread_type", "frame"},  // slice threads switch off the reporting of damage
                         {"flags", "+unaligned"},   // or a crop on the left is rounded
                         {"max_pixels", std::to_string(2 * limits.pixels)}};  // FFmpeg counts padding too
  if (width > 0 && height > 0) options["video_size"] = std::to_string(width) + "x" + std::to_string(height);
  if (stream.codec == Codec::kH264) {
    // Hold pictures back for as long as the level allows, or FFmpeg guesses the delay and drops those that beat it.
    options["strict"] = "1";
    // Hold them back until their threads have finished, too.
    if (threads > 1) options["has_b_frames"] = std::to_string(threads + kUsualReordering);
  }
  // These two report damage in no other way.
  if (stream.codec == Codec::kHevc || stream.codec_name == "mjpeg") options["err_detect"] = "explode";
  // Elsewhere than in images, whose metadata is left out, this would make errors of harmless oddities.
  if (stream.is_images) options["err_detect"] = "crccheck+explode";
  // By default, the PNG decoders give a picture even if up to 95% of its rows are missing.
  if (stream.is_png()) options["discard_damaged_percentage"] = "0";
  if (takes_container_settings(stream.codec)) {
    options["bits_per_coded_sample"] = std::to_string(stream.bits_per_coded_sample);
    options["codec_tag"] = std::to_string(static_cast<int32_t>(stream.codec_tag));
    if (stream.decoder_name == "rawvideo") options["pixel_format"] = stream.pixel_format;
  }
  return options;
}

Bytes extradata_of(const Stream& stream) { return takes_container_settings(stream.codec) ? stream.extradata : Bytes(); }

libav::Owned<libav::Context> open_decoder(const Stream& stream, const DecoderOptions& options) {
  const libav::Codec* codec = api().find_decoder(stream.decoder_name.c_str());
  if (!codec) throw Failure{Failure::kNotAVideo, "FFmpeg has no decoder for its video stream"};
  auto context = libav::own(api().allocate_context(codec));
  if (stream.holds_vp8()) libav::intercept_slices(context.get());
  if (const Bytes extradata = extradata_of(stream); !extradata.empty()) set_extradata(context.get(), extradata);
  for (const auto& [name, value] : options) {
    constexpr int kOfAnyCodec = 0, kOfThisCodec = 1;
    const auto set = std::bind_front(api().set_option, context.get(), name.c_str(), value.c_str());
    if (set(kOfAnyCodec) < 0 && set(kOfThisCodec) < 0) return nullptr;
  }
  return api().open(context.get(), codec, nullptr) < 0 ? nullptr : std::move(context);
}

void require_finished(const Table& table, const libav::UnfinishedPictures& unfinished, int64_t last) {
  if (unfinished.first() <= last) throw table.damage(unfinished.first(), "its data ends before its picture does");
}

libav::Owned<libav::Packet> make_packet(Bytes headers, Bytes payload, int64_t number, Bytes palette) {
  auto packet = libav::own(api().allocate_packet());
  const size_t size = headers.size() + payload.size();
  if (size > INT_MAX / 2) throw Failure{Failure::kDamaged, "packet " + std::to_string(number) + " is too large"};
  if (api().size_packet(packet.get(), size) < 0) throw std::bad_alloc();
  std::ranges::copy(payload, std::ranges::copy(headers, packet->data).out);
  packet->pts = number;
  if (!palette.empty()) {
    uint8_t* copy = api().add_side_data(packet.get(), libav::kPaletteData, palette.size());
    std::ranges::copy(palette, copy ? copy : throw std::bad_alloc());
  }
  return packet;
}

}  // namespace torchvid
