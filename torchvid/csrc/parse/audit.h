// Follows a container's own framing from its first byte to its last, to find where data is missing. FFmpeg's demuxers
// skip such places, or stop at them, without saying so.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "parse/readers.h"

namespace torchvid {

// A place where the framing does not simply carry on. Mirrored by torchvid.engine.losses.
struct Seam {
  enum Kind : int64_t {
    kLoss,   // data is missing here, perhaps from the packet before too
    kDoubt,  // may be only padding or a join of two recordings; it is a loss if the timestamps jump here
    kCut,    // the file ends, and should have had more packets
    kShort,  // the file ends early, but after its last packet
  };

  int64_t offset;
  Kind kind;
};

// Walks the file unit by unit. A subclass says how long each unit is, and what junk or an early end means.
class Audit {
 public:
  // A window must hold this much, unless it ends with the file. No page of Ogg is longer.
  static constexpr size_t kLookahead = 1 << 16;

  explicit Audit(int64_t file_size) : file_size_(file_size) {}
  virtual ~Audit() = default;

  // Takes the file's bytes from the offset that it last returned, or from 0. Returns the file's size once it is done.
  int64_t take(Bytes window);

  std::vector<Seam> seams;

 protected:
  // Bytes that are no unit of the container.
  struct Junk {
    int64_t offset, size = 0;
    int64_t noise = 0;  // the bytes that are not padding
  };

  // The length of the unit that starts with these bytes, or of its header if its body is units too. Zero for junk.
  virtual int64_t measure(Bytes start) = 0;
  // `is_last` says that the junk reaches the end of the file.
  virtual std::optional<Seam::Kind> judge(const Junk& junk, bool is_last) = 0;
  // `overruns` says that the last unit is incomplete.
  virtual std::optional<Seam::Kind> judge_end(bool overruns) = 0;

  int64_t bytes_left() const { return file_size_ - position_; }

  const int64_t file_size_;
  int64_t position_ = 0;
  // Set while the audit is within junk. Random bytes can look like a unit, so measure() should then be stricter.
  std::optional<Junk> junk_;

 private:
  void end_junk(bool is_last);
};

// For a container of FFmpeg's naming, if its framing is known. `stream_id` is the video's, in the container's terms.
std::unique_ptr<Audit> make_audit(std::string_view container, int64_t file_size, int64_t stream_id);

std::unique_ptr<Audit> make_matroska_audit(int64_t file_size);
std::unique_ptr<Audit> make_transport_audit(int64_t file_size, int64_t stream_id);

}  // namespace torchvid
