// Opens FFmpeg's decoders with settings that make them report damage, and makes their packets.
#pragma once

#include <map>

#include "index/table.h"
#include "libav/libav.h"
#include "libav/slices.h"

namespace torchvid {

using DecoderOptions = std::map<std::string, std::string>;  // FFmpeg's names and values

// How many of `threads` a decoder of this codec can use and still report damage in time.
int64_t usable_threads(Codec codec, int64_t threads);

DecoderOptions decoder_options(const Stream& stream, int64_t width, int64_t height, int64_t threads,
                               const Limits& limits);

// The container's setup data for the decoder. It is empty for codecs whose headers go before the first packet instead.
Bytes extradata_of(const Stream& stream);

// A decoder that has seen no other file, or null if FFmpeg refuses the settings.
libav::Owned<libav::Context> open_decoder(const Stream& stream, const DecoderOptions& options);

// Throws if the picture of packet `last`, or of one before it, was left unfinished.
void require_finished(const Table& table, const libav::UnfinishedPictures& unfinished, int64_t last);

// A packet whose picture will carry `number` as its pts.
libav::Owned<libav::Packet> make_packet(Bytes headers, Bytes payload, int64_t number, Bytes palette);

}  // namespace torchvid
