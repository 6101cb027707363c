#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace torchvid {

// An object of Python's. Any thread may copy or drop it, and only Python's own can look inside.
struct Object {
  std::shared_ptr<void> held;
};

// Thrown when a video cannot give what is asked. Python adds the video's name.
struct Failure {
  // Mirrored by torchvid.engine.failures.
  enum Kind : int64_t {
    kNotAVideo,
    kDamaged,
    kTruncated,
    kChanged,
    kOverLimit,
    kUnsuitable,  // for what is asked, though intact
    kWrongTable,  // the packets are not what the container claimed
    kCancelled,
    kOutOfMemory,
    kInternal,
    kRaised,  // by Python, on an errand
  };

  bool is_damage() const { return kind == kDamaged || kind == kTruncated; }

  Kind kind;
  std::string cause = {};
  Object raised = {};
};

// The exception that is being handled, as a Failure.
inline Failure current_failure() try { throw; } catch (const Failure& failure) {
  return failure;
} catch (const std::bad_alloc&) {
  return {Failure::kOutOfMemory};
} catch (const std::exception& error) {
  return {Failure::kInternal, error.what()};
}

// Set once the result of some work is of no more use. Long loops and waits look at it.
using Abandoned = std::atomic<bool>;

inline void throw_if(const Abandoned& abandoned) {
  if (abandoned) throw Failure{Failure::kCancelled};
}

}  // namespace torchvid
