#include "kernel/host/filters.h"

#include <algorithm>
#include <list>
#include <tuple>

namespace torchvid::host {
namespace {

// The most samples that any `pixels` neighbours read. Every position counts, so that mirroring changes no sum's order.
int widest_window(const Filter& filter, size_t pixels) {
  const std::vector<int>& firsts = filter.firsts;
  int widest = 0;
  for (size_t i = 0; i < firsts.size(); ++i) {
    widest = std::max(widest, firsts[std::min(i + pixels, firsts.size()) - 1] - firsts[i]);
  }
  return widest + filter.taps;
}

// All that a picture's filters depend on.
auto key_of(const Conversion& conversion, VectorShape shape) {
  const auto fields = [](const Axis& axis) {
    return std::tuple(axis.start, axis.step, axis.radius, axis.inverse_width, axis.low, axis.high, axis.is_bicubic);
  };
  const auto& [picture, view, luma, chroma, to_8_bits] = conversion;
  return std::tuple(fields(luma.x), fields(luma.y), fields(chroma.x), fields(chroma.y), view.x.size, view.y.size,
                    view.x.stride < 0, to_8_bits, shape);
}

}  // namespace

Filter::Filter(const Axis& axis, int size, float gain) : firsts(size) {
  std::vector<Taps> all(size);
  for (int i = 0; i < size; ++i) all[i] = axis.taps(i), taps = std::max(taps, all[i].last - all[i].first);
  begin = all.front().first, end = all.back().last;
  weights.resize(firsts.size() * taps);
  for (size_t i = 0; i < firsts.size(); ++i) {
    const Taps& own = all[i];
    const int first = std::min(own.first, end - taps);
    float* row = &weights[i * taps + own.first - first];
    float sum = 0;
    for (int j = own.first; j < own.last; ++j) sum += row[j - own.first] = axis.weight(own, j);
    for (int j = own.first; j < own.last; ++j) row[j - own.first] = row[j - own.first] / sum * gain;
    firsts[i] = first - begin;
  }
}

bool Filter::is_copy() const {
  return taps == 1 && end - begin == std::ssize(firsts) && std::ranges::adjacent_find(firsts) == firsts.end();
}

RowFilter::RowFilter(const Filter& filter, bool is_mirrored, VectorShape shape)
    : begin(filter.begin),
      end(filter.end),
      size(filter.firsts.size()),
      keeps_size(filter.is_copy()),
      is_copy(keeps_size && !is_mirrored) {
  if (is_copy) return;
  int window;
  const int lanes = shape.lanes;
  while ((window = widest_window(filter, lanes / group)) > shape.window && group < lanes) group *= 2;
  rounds = round_up(filter.taps, group) / group;
  const int pixels = lanes / group;  // of a vector
  starts.resize(round_up(size, lanes) / pixels);
  offsets = Aligned<int>(starts.size() * lanes), weights = Aligned<float>(starts.size() * rounds * lanes);
  // Lanes beyond the row's end repeat its last pixel.
  const auto pixel_at = [&](int x) -> size_t { return clip(is_mirrored ? size - 1 - x : x, 0, size - 1); };
  for (size_t vector = 0; vector < starts.size(); ++vector) {
    const int left = vector * pixels;
    const int start = std::min(filter.firsts[pixel_at(left)], filter.firsts[pixel_at(left + pixels - 1)]);
    const bool can_align = group < lanes && start % lanes + window <= shape.window;  // which loads faster
    starts[vector] = can_align ? start - start % lanes : start;
    for (int i = 0; i < pixels; ++i) {
      const size_t pixel = pixel_at(left + i);
      for (int part = 0; part < group; ++part) {
        const int lane = i * group + part;
        offsets.data()[vector * lanes + lane] = filter.firsts[pixel] - starts[vector] + part;
        float* weight = weights.data() + vector * rounds * lanes + lane;
        for (int tap = part; tap < filter.taps; tap += group, weight += lanes) {
          *weight = filter.weights[pixel * filter.taps + tap];
        }
      }
    }
  }
}

const PictureFilters& filters_for(const Conversion& conversion, VectorShape shape) {
  constexpr size_t kMaxKept = 16;  // overlapping clips may each want a picture with a crop of their own
  struct Kept {
    decltype(key_of(conversion, shape)) key;
    PictureFilters filters;
  };
  thread_local std::list<Kept> kept;  // the latest first
  const auto key = key_of(conversion, shape);
  if (const auto found = std::ranges::find(kept, key, &Kept::key); found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
    return found->filters;
  }
  const View& view = conversion.view;
  const auto make = [&](const Resampling& plane) {
    return PlaneFilters{RowFilter(Filter(plane.x, view.x.size, 1), view.x.stride < 0, shape),
                        Filter(plane.y, view.y.size, conversion.to_8_bits)};
  };
  if (kept.size() == kMaxKept) kept.pop_back();
  kept.push_front({key, {make(conversion.luma), make(conversion.chroma)}});
  return kept.front().filters;
}

}  // namespace torchvid::host
