#include "ffmpeg/witness.h"

#include "index/decoder.h"

namespace torchvid {

std::shared_ptr<Witness> Witness::for_stream(std::shared_ptr<const Table> table, int64_t width, int64_t height) {
  if (!table->stream.holds_vp8()) return nullptr;
  DecoderOptions options = decoder_options(table->stream, width, height, 1, table->limits);
  options["skip_loop_filter"] = "all";
  const auto witness = std::make_shared<Witness>();
  if (!(witness->decoder_ = open_decoder(table->stream, options))) return nullptr;
  witness->unfinished_.watch(witness->decoder_.get());
  witness->table_ = std::move(table);
  return witness;
}

void Witness::examine(Bytes packet, int64_t number) {
  libav::api().send_packet(decoder_.get(), make_packet({}, packet, number, {}).get());
  const auto frame = libav::own(libav::api().allocate_frame());
  while (libav::api().receive_frame(decoder_.get(), frame.get()) == 0) continue;
  require_finished(*table_, unfinished_, number);
}

}  // namespace torchvid
