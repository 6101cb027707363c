#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>

#include "process.h"

namespace torchvid {

// Forgets the table that has gone unused the longest.
template <typename Cached>
class TableCache {
 public:
  static constexpr int64_t kBytesPerPacket = 40;  // about

  std::shared_ptr<const Cached> get(const std::string& key) {
    const BriefLock lock;
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    tables_.splice(tables_.end(), tables_, found->second);
    return found->second->table;
  }

  // The table takes the memory of so many packets.
  void put(const std::string& key, std::shared_ptr<const Cached> table, int64_t packets) {
    List forgotten;  // freed after the lock is released
    const BriefLock lock;
    const auto forget = [&](typename List::iterator place) {
      packets_ -= place->packets;
      places_.erase(place->key);
      forgotten.splice(forgotten.end(), tables_, place);
    };
    if (const auto found = places_.find(key); found != places_.end()) forget(found->second);
    packets_ += packets;
    places_[key] = tables_.insert(tables_.end(), {key, std::move(table), packets});
    while (tables_.size() > kMaxTables || (packets_ > kMaxPackets && tables_.size() > 1)) forget(tables_.begin());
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
    std::string key;
    std::shared_ptr<const Cached> table;
    int64_t packets;
  };

  using List = std::list<Entry>;
  List tables_;
  std::unordered_map<std::string, typename List::iterator> places_;
  int64_t packets_ = 0;
};

}  // namespace torchvid
