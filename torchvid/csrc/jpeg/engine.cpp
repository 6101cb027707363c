#include "jpeg/engine.h"

#include <algorithm>

#include "jpeg/decoder.h"

namespace torchvid::jpeg {

Run decode_usual(const Run& run, Converter& converter, Counters& counters, const Abandoned& abandoned) {
  constexpr size_t kMaxIdleBytes = 8 << 20;
  thread_local std::unique_ptr<Decoder> idle;
  auto decoder = idle ? std::move(idle) : std::make_unique<Decoder>();
  Run rest = run;
  rest.packets.clear(), rest.writes.clear();
  std::vector<Target> targets;
  for (const RunPacket& packet : run.packets) {
    throw_if(abandoned);
    const auto writes = std::ranges::equal_range(run.writes, packet.number, {}, &Write::packet);
    if (const auto picture = decoder->decode(run.bytes_of(packet))) {
      if (run.filling) run.filling->keep(packet.number, *picture, run.setup->format.colour);
      targets.clear();
      for (const Write& write : writes) targets.push_back(run.target_of(write));
      converter.convert(*picture, targets);
      ++counters.cpu_pictures;
    } else {
      rest.packets.push_back(packet), rest.writes.insert(rest.writes.end(), writes.begin(), writes.end());
    }
  }
  if (decoder->bytes_held() <= kMaxIdleBytes) idle = std::move(decoder);
  return rest;
}

}  // namespace torchvid::jpeg
