// How native threads get what only Python can give: a URL's bytes, a demuxer's packets, the error for a bad path.
//
// They never take the GIL. They post an errand and sleep, and one of Python's threads answers it. So a thread can stop
// waiting at any moment, however stuck the storage is, and the interpreter can end without ending them.
#pragma once

#include <any>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "failure.h"

namespace torchvid {

// Mirrored by torchvid.engine.errands, which says what each kind takes and answers.
struct Errand {
  enum Kind : int64_t { kOpen, kRead, kScan, kDemux, kList, kFetch, kScanSound };

  Kind kind;
  std::vector<Object> objects;
  std::vector<int64_t> numbers;
  std::shared_ptr<void> lent = {};  // keeps alive what `numbers` refer to
  std::vector<uint8_t> name = {};   // of a file in a folder

  // Under the lock of Errands.
  std::any answer = {};
  std::condition_variable* sleeper = nullptr;  // null once nobody waits for the answer
};

class Errands {
 public:
  template <typename Answer>
  Answer ask(Errand errand, const Abandoned& abandoned) {
    std::any answer = await(std::make_shared<Errand>(std::move(errand)), abandoned);
    if (auto* failure = std::any_cast<Failure>(&answer)) throw std::move(*failure);
    return std::any_cast<Answer>(std::move(answer));
  }

  // Makes those who wait look at their flags again.
  void wake();

  // Sleeps until there is an errand, and also says whether the caller was the last thread to wait for one.
  // Returns none if the caller should end.
  std::pair<std::shared_ptr<Errand>, bool> take();
  void answer(Errand& errand, std::any answer);
  void stop();

 private:
  std::any await(const std::shared_ptr<Errand>& errand, const Abandoned& abandoned);

  std::mutex mutex_;
  std::condition_variable has_errand_;
  std::deque<std::shared_ptr<Errand>> untaken_;
  std::vector<Errand*> awaited_;
  int takers_ = 0;
  bool is_stopped_ = false;
};

}  // namespace torchvid
