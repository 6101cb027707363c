#include "storage/errands.h"

#include <utility>

namespace torchvid {
namespace {

constexpr int kMaxIdleTakers = 32;

}  // namespace

std::any Errands::await(const std::shared_ptr<Errand>& errand, const Abandoned& abandoned) {
  std::condition_variable sleeper;
  std::unique_lock lock(mutex_);
  errand->sleeper = &sleeper;
  untaken_.push_back(errand), awaited_.push_back(errand.get());
  has_errand_.notify_one();
  sleeper.wait(lock, [&] { return errand->answer.has_value() || abandoned || is_stopped_; });
  errand->sleeper = nullptr;
  std::erase(untaken_, errand), std::erase(awaited_, errand.get());
  // The answer is moved out because it may be a Python exception whose traceback refers to this errand. Python's
  // collector cannot see through the errand, so it would never free that cycle.
  return errand->answer.has_value() ? std::exchange(errand->answer, {}) : Failure{Failure::kCancelled};
}

void Errands::wake() {
  const std::lock_guard lock(mutex_);
  for (Errand* errand : awaited_) errand->sleeper->notify_one();
}

std::pair<std::shared_ptr<Errand>, bool> Errands::take() {
  std::unique_lock lock(mutex_);
  if (takers_ == kMaxIdleTakers) return {};
  ++takers_;
  has_errand_.wait(lock, [&] { return !untaken_.empty() || is_stopped_; });
  --takers_;
  if (is_stopped_) return {};
  auto errand = std::move(untaken_.front());
  untaken_.pop_front();
  return {std::move(errand), takers_ == 0};
}

void Errands::answer(Errand& errand, std::any answer) {
  const std::lock_guard lock(mutex_);
  if (!errand.sleeper) return;
  errand.answer = std::move(answer);
  errand.sleeper->notify_one();
}

void Errands::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopped_ = true;
    has_errand_.notify_all();
  }
  wake();
}

}  // namespace torchvid
