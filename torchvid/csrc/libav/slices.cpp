#include "libav/slices.h"

#include <cstring>

namespace torchvid::libav {
namespace {

// The decoder allocates a picture and then decodes its slices, on one thread, so this is theirs while they run.
thread_local Frame* allocated_last = nullptr;

int allocate_and_remember(Context* context, Frame* frame, int flags) {
  allocated_last = frame;
  return api().default_allocate_picture(context, frame, flags);
}

int run_and_mark(Context* context, SliceJob job, void* argument, int* results, int count) {
  for (int slice = 0; slice < count; ++slice) {
    const int result = job(context, argument, slice, 0);
    if (result < 0) allocated_last->decode_errors |= Frame::kInvalidBitstream;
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

void mark_unfinished_pictures(Context* context) {
  replace(context, api().default_allocate_picture, &allocate_and_remember);
  replace(context, api().default_run_slices, &run_and_mark);
}

}  // namespace torchvid::libav
