#include "cuda/shelf.h"

#include <utility>

namespace torchvid {
namespace {

// The size at which to create a decoder, so that it can be resized for a dataset's other videos, portrait ones too.
Dimensions with_headroom(const Dimensions& needed) {
  constexpr unsigned kUsualSurfaces = 16;
  const unsigned surfaces = std::max(needed.surfaces, kUsualSurfaces);
  for (const unsigned side : {1280u, 1920u}) {
    if (std::max(needed.width, needed.height) <= side) return {side, side, surfaces};
  }
  return {round_up(needed.width, 256), round_up(needed.height, 256), needed.surfaces};
}

}  // namespace

std::unique_ptr<Decoder> DecoderShelf::take(const DecoderKind& kind, const Dimensions& needed,
                                            const Abandoned& abandoned) {
  std::unique_lock lock(mutex_);
  // Any will do, since the driver spreads the decoders' pictures over its engines.
  const auto find = [&] {
    return std::ranges::find_if(idle_, [&](auto& each) { return each->kind == kind && each->capacity.holds(needed); });
  };
  const auto can_go_on = [&] { return find() != idle_.end() || visitors_ > 0 || backoff_.is_holding() || abandoned; };
  if (!can_go_on()) ++waiting_, changed_.wait(lock, can_go_on), --waiting_, changed_.notify_all();
  throw_if(abandoned);
  std::unique_ptr<Decoder> decoder;
  if (const auto found = find(); found != idle_.end()) decoder = std::move(*found), idle_.erase(found);
  if (!decoder) decoder = create(kind, needed, lock);
  lock.unlock();
  try {
    decoder->resize(needed.width, needed.height);
  } catch (...) {
    put_back(std::move(decoder), false);
    throw;
  }
  return decoder;
}

std::unique_ptr<Decoder> DecoderShelf::create(const DecoderKind& kind, Dimensions needed,
                                              std::unique_lock<std::mutex>& lock) {
  if (backoff_.is_holding() || visitors_ == 0) throw std::runtime_error(failure_);
  // One that is too small makes way for one that covers both sizes.
  if (const auto small = std::ranges::find(idle_, kind, &Decoder::kind); small != idle_.end()) {
    const Dimensions old = (*small)->capacity;
    needed = {std::max(old.width, needed.width), std::max(old.height, needed.height),
              std::max(old.surfaces, needed.surfaces)};
    retire(small);
  }
  while (!idle_.empty() && idle_.size() >= max_idle) retire(idle_.begin());
  Decoders retired = std::exchange(retired_, {});
  ++creating_;
  lock.unlock();
  retired.clear();
  std::unique_ptr<Decoder> decoder;
  std::string failure;
  try {
    decoder = std::make_unique<Decoder>(kind, with_headroom(needed));
  } catch (const std::exception& error) {
    failure = error.what();
  }
  lock.lock();
  --creating_, changed_.notify_all();
  if (decoder) return ++trusted_, std::move(decoder);
  // Threads that failed together count once. Decoders of other kinds may hold the memory that the next attempt needs.
  if (!backoff_.is_holding()) backoff_.fail();
  if (!idle_.empty() && idle_[0]->kind != kind) retire(idle_.begin());
  throw std::runtime_error(failure_ = failure);
}

void DecoderShelf::retire(Decoders::iterator idle) {
  retired_.push_back(std::move(*idle)), idle_.erase(idle), --trusted_;
}

void DecoderShelf::put_back(std::unique_ptr<Decoder> decoder, bool is_trusted) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(decoder));
  if (!is_trusted) retire(idle_.end() - 1);
  if (waiting_) changed_.notify_all();
}

void DecoderShelf::begin_visit() {
  const std::lock_guard lock(mutex_);
  ++visitors_;
  if (waiting_) changed_.notify_all();
}

void DecoderShelf::end_visit() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_ == 0; });
  --visitors_;
  changed_.wait(lock, [&] { return creating_ == 0; });
}

void DecoderShelf::wake() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void DecoderShelf::free_idle() {
  Decoders retired;  // destroyed after the lock is released
  const std::lock_guard lock(mutex_);
  while (!idle_.empty()) retire(idle_.begin());
  retired.swap(retired_);
  backoff_.reset();
}

}  // namespace torchvid
