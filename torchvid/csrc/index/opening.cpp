#include "index/opening.h"

#include "index/cache.h"
#include "index/images.h"
#include "index/losses.h"
#include "storage/errands.h"
#include "storage/sequence.h"

namespace torchvid {
namespace {

std::unique_ptr<Table> table_from_demuxer(const Access& access, const OpeningRules& rules) {
  Errand errand{Errand::kScan, {access.file.reader(access.abandoned)}};
  if (rules.stream_index) errand.numbers = {*rules.stream_index};
  const auto survey = of_this_process<Errands>().ask<std::shared_ptr<Survey>>(std::move(errand), access.abandoned);
  access.file.require_unchanged();
  auto table = table_of(*survey, access, rules.leading_packets);
  account_for_losses(*survey, *table);
  table->is_demuxed = true;
  return table;
}

std::unique_ptr<Table> make_table(const Access& access, const OpeningRules& rules) {
  auto table = table_from_mp4(access, rules);
  if (table && rules.distrusts_index) return table_from_samples(*table, access, rules);
  if (!table && !rules.distrusts_index) table = table_from_listing(access, rules);
  if (!table && rules.stream_index.value_or(0) == 0) table = table_from_image(access, rules.limits);
  return table ? std::move(table) : table_from_demuxer(access, rules);
}

}  // namespace

// A table learnt from the packets is cached apart from the container's own, so that what one request finds out about a
// file never changes the answer to another.
std::shared_ptr<const Table> find_table(const Access& access, const OpeningRules& rules) {
  const TableKey key{access.file.identity, rules.stream_index, rules.distrusts_index};
  return lasting<TableCache<Table>>.find(key, [&] { return make_table(access, rules); }, &Table::packet_count);
}

bool Video::is_remote() const { return file ? file->is_remote : table->store.images->is_remote(); }

Video open_video(Source source, const OpeningRules& rules, const Abandoned& abandoned) {
  if (source.sequence) return {nullptr, table_from_sequence(std::move(source), rules.limits, abandoned)};
  const auto file = std::make_shared<File>(std::move(source), rules.briefly, abandoned);
  auto table = find_table({*file, abandoned}, rules);
  if (rules.briefly) file->spare_descriptor();
  return {file, std::move(table)};
}

int64_t count_cached_tables() { return lasting<TableCache<Table>>.size(); }

}  // namespace torchvid
