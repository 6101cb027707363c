// The audit of MPEG-TS (ITU-T H.222.0, 2.4.3.2). Its 188-byte transport packets are called cells here, to tell them
// from the video's packets. Each has a counter that runs from 0 to 15 within its stream, so losses show as jumps.
#include <utility>

#include "parse/audit.h"

namespace torchvid {
namespace {

class TransportAudit : public Audit {
 public:
  TransportAudit(int64_t file_size, int64_t stream_id) : Audit(file_size), stream_id_(stream_id) {}

 private:
  static constexpr size_t kCellSize = 188;
  static constexpr uint8_t kSync = 0x47;

  int64_t measure(Bytes start) override {
    if (start[0] != kSync || ((junk_ || !stride_) && !find_stride(start))) return 0;
    ByteReader reader(start.subspan(1));
    const uint64_t header = reader.big_endian(3);
    if (reader.ok() && (header >> 8 & 0x1fff) == stream_id_)
      take_cell(header, reader, start.size() >= kCellSize);
    else if (!junk_ && start.size() < kCellSize)
      seams.push_back({file_size_, Seam::kCut});
    return stride_;
  }

  // Cameras put 4 bytes between cells, and broadcasts may keep 16.
  bool find_stride(Bytes start) {
    for (const size_t stride : {kCellSize, kCellSize + 4, kCellSize + 16}) {
      const auto is_cell = [&](size_t at) { return at < start.size() ? start[at] == kSync : stride == stride_; };
      if (is_cell(stride) && is_cell(2 * stride)) return stride_ = stride;
    }
    return false;
  }

  void take_cell(uint64_t header, ByteReader rest, bool is_whole) {
    const bool has_error = header >> 23, starts_packet = header >> 22 & 1;
    const bool is_adapted = header >> 5 & 1, has_payload = header >> 4 & 1;
    const Bytes adaptation = rest.take(rest.big_endian(is_adapted));
    const uint8_t notices = adaptation.empty() ? 0 : adaptation[0];
    const bool announces_jump = notices >> 7, announces_keyframe = notices >> 6 & 1;
    const uint64_t counter = header & 15;
    if (!has_payload) return announces_jump ? counter_.reset() : void();
    if (!is_whole) seams.push_back({position_, starts_packet ? Seam::kCut : Seam::kLoss});
    if (has_error) seams.push_back({position_ + 1, Seam::kLoss});
    if (counter_ && counter != (*counter_ + 1) % 16 && !announces_jump) {
      // The jump may be where two recordings were joined: if the cell before ended a packet, which stuffing nearly
      // always shows, or if this one starts a keyframe and counts from 0, as a new recording does.
      const bool may_be_join = starts_packet && (was_stuffed_ || (counter == 0 && announces_keyframe));
      seams.push_back({position_, may_be_join ? Seam::kDoubt : Seam::kLoss});
    }
    counter_ = counter, was_stuffed_ = is_adapted && (adaptation.size() <= 1 || adaptation.back() == 0xff);
  }

  // Junk is judged too, since the counter cannot show a loss of exactly 16 cells, or of bytes within a cell.
  std::optional<Seam::Kind> judge(const Junk& junk, bool is_last) override {
    if (!counter_ || is_last) return std::nullopt;
    return std::cmp_less_equal(junk.noise, stride_ - kCellSize) || was_stuffed_ ? Seam::kDoubt : Seam::kLoss;
  }

  std::optional<Seam::Kind> judge_end(bool) override { return std::nullopt; }

  const uint64_t stream_id_;
  size_t stride_ = 0;
  std::optional<uint64_t> counter_;
  bool was_stuffed_ = false;
};

}  // namespace

std::unique_ptr<Audit> make_transport_audit(int64_t file_size, int64_t stream_id) {
  return std::make_unique<TransportAudit>(file_size, stream_id);
}

}  // namespace torchvid
