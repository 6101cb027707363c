#include "index/opening.h"

#include "index/cache.h"
#include "index/images.h"
#include "index/losses.h"
#include "storage/errands.h"
#include "storage/sequence.h"

namespace torchvid {
namespace {

using SharedTable = std::shared_ptr<const Table>;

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
  if (!table) table = table_from_image(access, rules);
  return table ? std::move(table) : table_from_demuxer(access, rules);
}

}  // namespace

// The two tables of a file are cached apart, so that what one request has found out changes no other's answer.
SharedTable find_table(const Access& access, const OpeningRules& rules) {
  if (access.file.identity.empty()) return make_table(access, rules);
  auto& cache = lasting<TableCache<Table>>;
  const std::string key = (rules.stream_index ? std::to_string(*rules.stream_index) : "") +
                          (rules.distrusts_index ? "!" : ":") + access.file.identity;
  SharedTable table = cache.get(key);
  if (!table) table = make_table(access, rules), cache.put(key, table, table->packet_count());
  return table;
}

bool Video::is_remote() const { return file ? file->is_remote : table->store.images->is_remote(); }

Video open_video(Source source, const OpeningRules& rules, const Abandoned& abandoned) {
  if (source.sequence) return {nullptr, table_from_sequence(std::move(source), rules.limits, abandoned)};
  const auto file = std::make_shared<File>(std::move(source), rules.briefly, abandoned);
  SharedTable table = find_table({*file, abandoned}, rules);
  if (rules.briefly) file->spare_descriptor();
  return {file, std::move(table)};
}

int64_t count_cached_tables() { return lasting<TableCache<Table>>.size(); }

}  // namespace torchvid
