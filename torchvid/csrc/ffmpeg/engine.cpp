#include "ffmpeg/engine.h"

#include <algorithm>
#include <list>

#include "ffmpeg/feed.h"
#include "index/decoder.h"
#include "process.h"

namespace torchvid {
namespace {

// Keeps decoders between runs, because a new one allocates new pictures, and touching that memory for the first time
// costs more than decoding into it. A decoder is used again only for a stream with the very same headers and settings,
// so nothing that it remembers can change a picture.
class IdleDecoders {
 public:
  libav::Owned<libav::Context> take(const std::string& key) {
    const BriefLock lock;
    const auto found = std::ranges::find(idle_, key, &Idle::key);
    if (found == idle_.end()) return nullptr;
    auto decoder = std::move(found->decoder);
    pixels_ -= found->pixels, idle_.erase(found);
    return decoder;
  }

  void put(std::string key, int64_t pixels, libav::Owned<libav::Context> decoder) {
    libav::api().flush(decoder.get());
    std::list<Idle> surplus;  // freed after the lock is released
    const BriefLock lock;
    idle_.push_front({std::move(key), pixels, std::move(decoder)}), pixels_ += pixels;
    while (idle_.size() > kMaxDecoders || pixels_ > kMaxPixels) {
      pixels_ -= idle_.back().pixels, surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
    }
  }

  void clear() {
    std::list<Idle> all;
    const BriefLock lock;
    all.swap(idle_), pixels_ = 0;
  }

 private:
  static constexpr size_t kMaxDecoders = 32;
  static constexpr int64_t kMaxPixels = 12 << 20;  // of one picture each; a decoder holds about ten

  struct Idle {
    std::string key;
    int64_t pixels;
    libav::Owned<libav::Context> decoder;
  };

  std::list<Idle> idle_;  // the latest first
  int64_t pixels_ = 0;
};

// Whether FFmpeg's decoder, by itself, either writes the whole of a picture or reports damage. Those of HEVC and VP8
// may leave a part as their memory had it, which in a decoder that is used again could be another video's.
bool writes_or_reports(Codec codec) { return codec == Codec::kH264 || codec == Codec::kVp9 || codec == Codec::kAv1; }

std::string key_of(const Run& run, const DecoderOptions& options) {
  std::string key = run.table->stream.decoder_name;
  for (const auto& [name, value] : options) key.append(" ").append(name).append("=").append(value);
  for (const Bytes part : {Bytes(run.setup->headers), extradata_of(run.table->stream)}) {
    key.append(" ").append(std::to_string(part.size())).append(":").append(part.begin(), part.end());
  }
  return key;
}

void feed_and_count(Feed& feed, const Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned) {
  try {
    feed.decode(run, converter, abandoned);
  } catch (...) {
    counters.cpu_pictures += feed.pictures;
    throw;
  }
  counters.cpu_pictures += feed.pictures;
  if (run.continuation) run.continuation->is_usable = feed.can_carry_on;
}

}  // namespace

void decode_on_cpu(const Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned) {
  const Stopwatch stopwatch(counters.cpu_seconds);
  Continuation* const onward = run.continuation.get();
  if (onward && onward->on_cpu) {
    return feed_and_count(*static_cast<Feed*>(onward->on_cpu.get()), run, converter, counters, abandoned);
  }
  if (onward && onward->next_packet != onward->entry)
    throw std::logic_error("another engine began this decoder's work");
  const Table& table = *run.table;
  const PictureFormat& picture = run.setup->format;
  // Threads report an error some packets late, when it can no longer be told from a harmless one.
  const bool may_fail = std::ranges::any_of(run.packets, &RunPacket::may_fail);
  const int64_t threads = usable_threads(table.stream.codec, may_fail ? 1 : run.threads);
  const DecoderOptions options = decoder_options(table.stream, picture.width, picture.height, threads, table.limits);
  const bool may_reuse =
      writes_or_reports(table.stream.codec) && !table.is_irregular && threads == 1 && !may_fail && !onward;
  const std::string key = may_reuse ? key_of(run, options) : "";
  auto decoder = may_reuse ? lasting<IdleDecoders>.take(key) : nullptr;
  if (!decoder && !(decoder = open_decoder(table.stream, options))) {
    throw Failure{Failure::kDamaged, "FFmpeg cannot set up a decoder for it"};
  }
  const auto feed = std::make_shared<Feed>(std::move(decoder), threads, run);
  if (onward) onward->on_cpu = feed;
  feed_and_count(*feed, run, converter, counters, abandoned);
  if (may_reuse && run.keeps_headers) {
    lasting<IdleDecoders>.put(key, picture.width * picture.height, feed->release_decoder());
  }
}

void free_idle_cpu_decoders() { lasting<IdleDecoders>.clear(); }

}  // namespace torchvid
