#include "plan/bookmark.h"

#include <deque>
#include <thread>
#include <utility>

#include "process.h"

namespace torchvid {
namespace {

// Freeing a CPU decoder waits for its threads, which can hang in two ways. A forked child does not have those threads,
// so it leaks the decoder instead. And they may be waiting for the GIL, in PyAV's log callback, while the decoder's
// last owner holds it, so a new thread does the freeing.
struct FreeUnlessInherited : Birth {
  void operator()(Continuation* continuation) const {
    if (is_inherited()) return;
    try {
      if (continuation->on_cpu) return std::thread([continuation] { delete continuation; }).detach();
    } catch (const std::exception&) {  // no thread can be started
    }
    delete continuation;
  }
};

using Holders = std::deque<Bookmark*>;  // exactly those that hold a continuation, the longest idle first

}  // namespace

std::shared_ptr<Continuation> Bookmark::follow(const std::shared_ptr<const Table>& table, Range frames, int64_t count,
                                               bool reads_on) {
  std::shared_ptr<Continuation> kept = release();
  if (std::exchange(table_, table) != table) last_frame_ = std::nullopt, kept = nullptr;
  if (reads_on && last_frame_ != frames.first - 1) last_frame_ = frames.first - 1, kept = nullptr;
  const auto previous = std::exchange(last_frame_, frames.stop - 1);
  if (!previous || frames.first <= *previous || count > kMaxCarriedFrames) return nullptr;
  const auto entry_of = [&](int64_t frame) { return table->entry_for(table->packet_of_frame[frame]); };
  const int64_t entry = entry_of(frames.first);
  if (frames.first > *previous + 1 && entry != entry_of(*previous)) return nullptr;
  // Each frame is checked, since a file with wrong times may show pictures of one group among those of another.
  for (int64_t frame = frames.stop - 1; frame > frames.first; --frame) {
    if (entry_of(frame) != entry) return nullptr;
  }
  const bool is_new = !kept || kept->entry != entry || std::get_deleter<FreeUnlessInherited>(kept)->is_inherited() ||
                      !kept->is_usable.exchange(false);
  if (is_new) {
    const bool has_more = frames.stop < std::ssize(table->packet_of_frame) && entry_of(frames.stop) == entry;
    if (!has_more) return nullptr;
    const Buffer& headers = table->setup_at(entry).headers;
    kept.reset(new Continuation{entry, entry, headers, Lookout(table->stream, headers, true)}, FreeUnlessInherited());
  }
  keep(kept);
  return kept;
}

void Bookmark::keep(std::shared_ptr<Continuation> continuation) {
  std::shared_ptr<Continuation> dropped;  // freed after the lock is released
  Holders& holders = lasting<Holders>;
  const BriefLock lock;
  holders.push_back(this);
  continuation_ = std::move(continuation);
  if (holders.size() <= kMaxContinuations) return;
  dropped.swap(holders.front()->continuation_);
  holders.pop_front();
}

std::shared_ptr<Continuation> Bookmark::release() {
  const BriefLock lock;
  std::erase(lasting<Holders>, this);
  return std::move(continuation_);
}

bool Bookmark::holds_decoder() const {
  const BriefLock lock;
  return continuation_ != nullptr;
}

}  // namespace torchvid
