// The audit of Matroska and WebM. Like FFmpeg, after junk it finds its way again only at a cluster.
#include <algorithm>

#include "parse/audit.h"
#include "parse/ebml.h"

namespace torchvid {
namespace {

using namespace ebml;

class MatroskaAudit : public Audit {
 public:
  using Audit::Audit;

 private:
  static constexpr int64_t kUnsized = INT64_MAX;
  static constexpr size_t kMostTracks = 1000;  // as in FFmpeg

  int64_t measure(Bytes start) override {
    if (position_ >= segment_end_) return bytes_left();
    ByteReader reader(start);
    const auto header = read_header(reader);
    // No ID is longer than four bytes, so none starts with less than 0x10.
    if (!reader.ok() && !junk_ && start[0] >= 0x10) return bytes_left() + 1;
    if (!header || (junk_ && header->id != kCluster)) return 0;
    const auto [id, size] = *header;
    const int64_t length = start.size() - reader.rest().size(), end = size ? position_ + length + *size : kUnsized;
    if (id == kSegment) return segment_end_ = end, length;
    if (id == kCluster) return cluster_end_ = end, is_past_clusters_ = false, length;
    if (!size) return 0;
    if (!cluster_end_) {
      if (id == kTrackNumber && tracks_.size() < kMostTracks) tracks_.push_back(reader.big_endian(*size));
      return id == kTracks || id == kTrackEntry ? length : length + *size;
    }
    constexpr uint64_t kBesideClusters[] = {kEbml, kSeekHead, kInfo, kTracks, kCues, kTags, kChapters, kAttachments};
    if (std::ranges::count(kBesideClusters, id)) {
      cluster_end_ = std::min(cluster_end_, position_), is_past_clusters_ = true;
      return length + *size;
    }
    if (position_ >= cluster_end_) return id == kVoid ? length + *size : 0;
    if (end > cluster_end_ || !belongs_in_cluster(id, reader)) return 0;
    return id == kBlockGroup ? length : length + *size;
  }

  bool belongs_in_cluster(uint64_t id, ByteReader body) const {
    // clang-format off
    constexpr uint64_t kOthers[] = {
        kTimestamp, kPosition, kPrevSize, kSilentTracks, kBlockGroup, kBlockDuration, kBlockAdditions, kReferenceBlock,
        kReferencePriority, kCodecState, kDiscardPadding, kSlices};
    // clang-format on
    if (id != kSimpleBlock && id != kBlock) return is_filler(id) || std::ranges::count(kOthers, id);
    return std::ranges::count(tracks_, unmarked(read_marked(body))) || tracks_.empty() || !body.ok();
  }

  std::optional<Seam::Kind> judge(const Junk& junk, bool is_last) override {
    if (!is_last && position_ < segment_end_) return Seam::kLoss;
    if (is_past_clusters_) return std::nullopt;
    const bool is_within_cluster = cluster_end_ != kUnsized && junk.offset < cluster_end_;
    return is_within_cluster ? Seam::kLoss : Seam::kDoubt;
  }

  std::optional<Seam::Kind> judge_end(bool overruns) override {
    const auto is_beyond = [&](int64_t end) { return end != kUnsized && end > file_size_; };
    if (!overruns && !is_beyond(segment_end_) && !is_beyond(cluster_end_)) return std::nullopt;
    return is_past_clusters_ ? Seam::kShort : Seam::kCut;
  }

  int64_t segment_end_ = kUnsized, cluster_end_ = 0;
  bool is_past_clusters_ = false;
  std::vector<uint64_t> tracks_;
};

}  // namespace

std::unique_ptr<Audit> make_matroska_audit(int64_t file_size) { return std::make_unique<MatroskaAudit>(file_size); }

}  // namespace torchvid
