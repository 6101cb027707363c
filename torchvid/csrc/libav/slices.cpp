#include "libav/slices.h"

#include <cstring>

namespace torchvid::libav {
namespace {

// The start of FFmpeg's context. Its threads each have a copy, which gets the user's pointer with every packet.
struct ContextStart {
  void* unused[6];
  UnfinishedPictures* for_user;
};

ContextStart& start_of(Context* context) { return *reinterpret_cast<ContextStart*>(context); }

// The decoder allocates a picture and then decodes its slices, on one thread, so this is theirs while they run.
thread_local int64_t pts_allocated_last = 0;

int allocate_and_remember(Context* context, Frame* frame, int flags) {
  pts_allocated_last = frame->pts;
  return api().default_allocate_picture(context, frame, flags);
}

int run_and_report(Context* context, SliceJob job, void* argument, int* results, int count) {
  UnfinishedPictures* const unfinished = start_of(context).for_user;
  for (int slice = 0; slice < count; ++slice) {
    const int result = job(context, argument, slice, 0);
    if (result < 0 && unfinished) unfinished->add(pts_allocated_last);
    if (results) results[slice] = result;
  }
  return 0;
}

// Callbacks are public fields of the context, but not options. Their offsets differ between versions, so each is found
// by the default that every new context holds.
template <typename Callback>
void replace(Context* context, Callback standard, Callback ours) {
  auto* field = reinterpret_cast<std::byte*>(context);
  while (std::memcmp(field, &standard, sizeof standard) != 0) field += sizeof standard;
  std::memcpy(field, &ours, sizeof ours);
}

}  // namespace

void intercept_slices(Context* context) {
  replace(context, api().default_allocate_picture, &allocate_and_remember);
  replace(context, api().default_run_slices, &run_and_report);
}

void UnfinishedPictures::watch(Context* context) { start_of(context).for_user = this; }

void UnfinishedPictures::add(int64_t pts) {
  for (int64_t known = first_; pts < known && !first_.compare_exchange_weak(known, pts);) continue;
}

}  // namespace torchvid::libav
