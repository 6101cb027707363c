// How native threads get what only Python can give: a URL's bytes, a demuxer's packets, the error for a bad path.
//
// Native threads never take the GIL. They post an errand and sleep, and one of Python's threads answers it. So a thread
// can stop waiting at any moment, however stuck the storage is, and the interpreter can exit without joining it.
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
  std::shared_ptr<void> lent = {};  // keeps a descriptor in `numbers` open, even if the asker stops waiting
  std::vector<uint8_t> name = {};   // of a file in a folder

  // Under the lock of Errands.
  std::any answer = {};
  std::condition_variable* sleeper = nullptr;  // null once nobody waits for the answer
};

class Errands {
 public:
  // For a native thread. Sleeps until Python answers, and throws the Failure if that is the answer.
  template <typename Answer>
  Answer ask(Errand errand, const Abandoned& abandoned) {
    std::any answer = await(std::make_shared<Errand>(std::move(errand)), abandoned);
    if (auto* failure = std::any_cast<Failure>(&answer)) throw std::move(*failure);
    return std::any_cast<Answer>(std::move(answer));
  }

  // Call it after setting an `abandoned` flag, so that the threads asleep in ask() notice.
  void wake();

  // For a Python thread. Sleeps until there is an errand, and returns it with whether no other thread is left waiting
  // for the next, in which case the caller should start one. Returns no errand if the calling thread should end.
  std::pair<std::shared_ptr<Errand>, bool> take();
  void answer(Errand& errand, std::any answer);
  // At the interpreter's exit. Every ask(), now or later, is cancelled.
  void stop();

 private:
  std::any await(const std::shared_ptr<Errand>& errand, const Abandoned& abandoned);

  std::mutex mutex_;
  std::condition_variable has_errand_;
  std::deque<std::shared_ptr<Errand>> untaken_;
  std::vector<Errand*> awaited_;
  int takers_ = 0;  // threads asleep in take()
  bool is_stopped_ = false;
};

}  // namespace torchvid
