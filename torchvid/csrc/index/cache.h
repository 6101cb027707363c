// Keeps the frame tables and sound tables of recently used files, so that a file is not indexed again for each clip.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "process.h"

namespace torchvid {

inline constexpr int64_t kTableBytesPerPacket = 40;  // roughly

struct TableKey {
  auto operator<=>(const TableKey&) const = default;

  std::string identity;  // File::identity
  std::optional<int64_t> stream_index;
  bool distrusts_index = false;
};

// When it is full, it forgets the table that has gone unused the longest. Any thread may call it.
template <typename Cached>
class TableCache {
 public:
  using Shared = std::shared_ptr<const Cached>;

  // The cached table, or else what `make()` returns, which may be null. `weigh(table)` gives a table's memory as a
  // number of packets. Nothing is kept for a file without an identity, since a change in it would go unnoticed.
  template <typename Make, typename Weigh>
  Shared find(const TableKey& key, Make make, Weigh weigh) {
    if (key.identity.empty()) return make();
    if (Shared table = get(key)) return table;
    const Shared table = make();
    if (table) put(key, table, std::invoke(weigh, *table));
    return table;
  }

  int64_t size() const {
    const BriefLock lock;
    return tables_.size();
  }

 private:
  // An epoch sees each short clip once, so holding many would only cost memory. Long files are the ones used again.
  static constexpr size_t kMaxTables = 1024;
  static constexpr int64_t kMaxPackets = 12'000'000;

  struct Entry {
    TableKey key;
    Shared table;
    int64_t packets;
  };

  using List = std::list<Entry>;

  Shared get(const TableKey& key) {
    const BriefLock lock;
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    tables_.splice(tables_.end(), tables_, found->second);
    return found->second->table;
  }

  void put(const TableKey& key, Shared table, int64_t packets) {
    List forgotten;  // freed after the lock is released
    const BriefLock lock;
    const auto forget = [&](typename List::iterator place) {
      packets_ -= place->packets;
      places_.erase(place->key);
      forgotten.splice(forgotten.end(), tables_, place);
    };
    // Another thread may have made the same table meanwhile.
    if (const auto found = places_.find(key); found != places_.end()) forget(found->second);
    packets_ += packets;
    places_[key] = tables_.insert(tables_.end(), {key, std::move(table), packets});
    while (tables_.size() > kMaxTables || (packets_ > kMaxPackets && tables_.size() > 1)) forget(tables_.begin());
  }

  List tables_;  // the least recently used first
  std::map<TableKey, typename List::iterator> places_;
  int64_t packets_ = 0;
};

}  // namespace torchvid
