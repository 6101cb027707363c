#include "plan/images.h"

#include "index/images.h"
#include "storage/sequence.h"

namespace torchvid {

std::vector<Run> read_images(const Video& video, const Reading& reading, Counters& counters,
                             const Abandoned& abandoned) {
  const Store& store = video.table->store;
  const auto payload = std::make_shared<Buffer>();
  payload->reserve(reading.likely_bytes);
  std::vector<Run> runs;
  for (const Group& group : reading.groups) {
    const Pieces file =
        store.images ? store.images->read(group.entry, false, abandoned) : video.file->read_whole(abandoned);
    counters.bytes_read += file.each.at(0).size();
    const Image image = whole_image(*video.table, group.entry, file.each[0]);
    // The other decoders remember too much: PNG's would add each picture to the one before.
    const bool carries_on = !runs.empty() && !group.starts_run && image.kind.codec == "mjpeg" &&
                            image.kind == runs.back().table->store.image_kind;
    if (!carries_on) {
      Run& run = runs.emplace_back(
          Run{.table = table_for(image.kind, video.table), .payload = payload, .views = reading.views});
      run.setup = &run.table->setups.back(), run.look = reading.look, run.filling = reading.filling;
      if (run.table != video.table) {
        run.views = make_views(*run.table, run.setup->format, *reading.placements, run.look);
      }
    }
    const int64_t offset = payload->size();
    for (const Bytes part : image.parts) append(*payload, part);
    Run& run = runs.back();
    run.packets.push_back(
        {.number = group.entry, .offset = offset, .size = std::ssize(*payload) - offset, .is_shown = 1});
    run.writes.insert(run.writes.end(), group.writes.begin(), group.writes.end());
  }
  return runs;
}

}  // namespace torchvid
