// Opens a source and finds its frame table. The cheapest way is tried first, and FFmpeg's demuxer last.
#pragma once

#include "index/table.h"

namespace torchvid {

// Mirrored by torchvid.engine.jobs.
struct OpeningRules {
  std::optional<int64_t> stream_index;  // by default, the main video's
  bool briefly = false;                 // the video serves one request and is then closed
  bool distrusts_index = false;         // learn the table from the packets, since they contradicted the container
  Limits limits;
  int64_t leading_packets = 0;  // see table_of
};

struct Video {
  // In a sequence of images this is an estimate, from the first.
  int64_t size() const { return file ? file->size : table->store.image_bytes * table->packet_count(); }
  int64_t mean_packet_bytes() const { return size() / table->packet_count() + 1; }
  bool is_remote() const;

  std::shared_ptr<const File> file;  // null for a sequence of images
  std::shared_ptr<const Table> table;
};

Video open_video(Source source, const OpeningRules& rules, const Abandoned& abandoned);

// Tables are cached for as long as their files stay the same.
std::shared_ptr<const Table> find_table(const Access& access, const OpeningRules& rules);
int64_t count_cached_tables();

// Each gives null if the file is not of its kind, or if anything about it is out of the ordinary.
std::unique_ptr<Table> table_from_mp4(const Access& access, const OpeningRules& rules);
std::unique_ptr<Table> table_from_listing(const Access& access, const OpeningRules& rules);  // Matroska, WebM and AVI

// The same frames as `claimed`, at the same times, with everything else learnt from its packets.
std::unique_ptr<Table> table_from_samples(const Table& claimed, const Access& access, const OpeningRules& rules);

}  // namespace torchvid
