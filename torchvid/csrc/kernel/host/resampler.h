// Resamples a plane to the output's size, a few rows at a time: first down the columns, then along the rows.
// See convert.h for `Cpu`.
#pragma once

#include "kernel/host/blend_down.h"

namespace torchvid::host {

template <typename Cpu>
class Resampler {
 public:
  // The rows that resample() writes lie `pitch` floats apart, and are padded to whole vectors.
  Resampler(const PlaneFilters& filters, int band_height, int64_t pitch)
      : across_(filters.across),
        down_(filters.down),
        pitch_(pitch),
        blended_pitch_(across_.is_copy ? 0 : round_up(across_.end - across_.begin + kOverreach, kLanes)),
        blended_(band_height * blended_pitch_) {}

  template <typename Sample>
  void resample(const Plane<Sample>& plane, int top, int rows, float* band) {
    if (across_.is_copy) return blend_down<Cpu>(plane, down_, top, rows, across_.begin, across_.end, band, pitch_);
    blend_down<Cpu>(plane, down_, top, rows, across_.begin, across_.end, blended_.data(), blended_pitch_);
    blend_across(rows, band);
  }

 private:
  using Floats = typename Cpu::Floats;
  static constexpr int kLanes = Cpu::kShape.lanes;
  static constexpr int kOverreach = std::max(kLanes, Cpu::kShape.window);  // floats read beyond a row, with no weight

  // This makes constants of the filter's group and rounds, so that the compiler can unroll their loops.
  template <int kGroup = kLanes>
  void blend_across(int rows, float* band) const {
    if constexpr (kGroup > 1 && Cpu::kShape.window > 0) {
      if (across_.group != kGroup) return blend_across<kGroup / 2>(rows, band);
    }
    switch (across_.rounds) {
      case 1:
        return blend_across<kGroup, 1>(rows, band);
      case 2:
        return blend_across<kGroup, 2>(rows, band);
      case 3:
        return blend_across<kGroup, 3>(rows, band);
      case 4:
        return blend_across<kGroup, 4>(rows, band);
      default:
        return blend_across<kGroup, kAny>(rows, band);
    }
  }

  template <int kGroup, int kRounds>
  void blend_across(int rows, float* __restrict band) const {
    const int64_t rounds = kRounds == kAny ? across_.rounds : kRounds;
    const int64_t size = across_.size, pitch = pitch_, blended_pitch = blended_pitch_;
    const float* blended = blended_.data();
    Tables tables{across_.starts.data(), across_.offsets.data(), across_.weights.data(), rounds};
    for (int64_t x = 0; x < size; x += kLanes, tables = tables.after(kGroup)) {
      for (int64_t row = 0; row < rows; ++row) {
        Cpu::store(band + row * pitch + x, sum_vectors<kGroup, kGroup>(blended + row * blended_pitch, tables));
      }
    }
  }

  // A RowFilter's tables, from some vector on.
  struct Tables {
    const int *starts, *offsets;
    const float* weights;
    int64_t rounds;

    TORCHVID_INLINE Tables after(int64_t vectors) const {
      return {starts + vectors, offsets + vectors * kLanes, weights + vectors * rounds * kLanes, rounds};
    }
  };

  // The pixels of `kVectors` vectors in one, where each has `kGroup / kVectors` lanes.
  template <int kGroup, int kVectors>
  static TORCHVID_INLINE Floats sum_vectors(const float* row, const Tables tables) {
    if constexpr (kVectors > 1) {
      return Cpu::add_pairs(sum_vectors<kGroup, kVectors / 2>(row, tables),
                            sum_vectors<kGroup, kVectors / 2>(row, tables.after(kVectors / 2)));
    } else {
      const float* window = row + *tables.starts;
      Floats sum = Cpu::load(tables.weights) * samples<kGroup>(window, tables.offsets, 0);
      for (int64_t round = 1; round < tables.rounds; ++round) {
        sum += Cpu::load(tables.weights + round * kLanes) * samples<kGroup>(window, tables.offsets, round);
      }
      return sum;
    }
  }

  template <int kGroup>
  static TORCHVID_INLINE Floats samples(const float* window, const int* offsets, int round) {
    if constexpr (kGroup == kLanes) {
      return Cpu::load(window + round * kLanes);
    } else {
      return Cpu::shuffle(window, Cpu::load(offsets) + round * kGroup);
    }
  }

  const RowFilter& across_;
  const Filter& down_;
  const int64_t pitch_, blended_pitch_;
  Aligned<float> blended_;  // a band that has been resampled down but not across
};

}  // namespace torchvid::host
