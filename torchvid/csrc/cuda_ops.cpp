// The ops of the _cuda library. torchvid/engines/nvdec.py and torchvid/kernel/cuda.py wrap them.
#include <tuple>

#include "cuda/knob.h"
#include "cuda/uploader.h"
#include "cuda/workers.h"
#include "picture_argument.h"
#include "tensors.h"

namespace torchvid {
namespace {

// Never destroyed: at exit, and in a forked child, CUDA may already be gone.
Workers*& workers_of(int64_t device) {
  static auto* mutex = new std::mutex;
  static auto* workers = new std::map<int64_t, Workers*>;
  const std::lock_guard lock(*mutex);
  return (*workers)[device];
}

Workers& started(int64_t device) {
  STD_TORCH_CHECK(workers_of(device), "the device's workers have not been started");
  return *workers_of(device);
}

// Only torchvid's own threads upload, and they live as long as the process.
Uploader& this_threads_uploader(int64_t device) {
  thread_local std::map<int64_t, Uploader*> uploaders;
  enter_device(device);
  Uploader*& uploader = uploaders[device];
  return *(uploader ? uploader : uploader = new Uploader);
}

// The CUDA version that this library was built with, and the newest that the driver runs.
std::tuple<int64_t, int64_t> versions_op() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return {CUDART_VERSION, driver};
}

// All zeros if the device does not decode this kind.
std::vector<int64_t> capabilities_op(int64_t device, int64_t codec, bool is_444, int64_t depth) {
  const DecoderKind kind(Codec{codec}, is_444, depth);
  nvcuvid::Capabilities answer{};
  answer.codec = kind.codec, answer.chroma = kind.chroma, answer.extra_depth = kind.extra_depth;
  // On a thread of its own, which leaves the caller's current device alone.
  std::exception_ptr failure;
  std::thread([&] {
    try {
      enter_device(device);
      nvcuvid::check(nvcuvid::api().get_capabilities(&answer), "say what it decodes");
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
  if (!answer.is_supported || !(answer.surface_formats >> static_cast<int>(kind.surface_format()) & 1)) answer = {};
  return {answer.engines,   answer.min_width,  answer.min_height,
          answer.max_width, answer.max_height, answer.max_macroblocks};
}

void start_op(int64_t device, int64_t threads) { workers_of(device) = new Workers(device, threads); }

void submit_op(int64_t device, int64_t id, int64_t codec, bool is_444, int64_t depth, int64_t width, int64_t height,
               Tensor headers, Tensor payload, Tensor packets, Tensor views, Tensor writes, int64_t cursor,
               bool continues) {
  const Run run{.kind = {Codec{codec}, is_444, depth},
                .width = width,
                .height = height,
                .headers = records<uint8_t>(headers),
                .payload = records<uint8_t>(payload),
                .packets = records<RunPacket>(packets),
                .views = records<View>(views),
                .writes = records<Write>(writes)};
  started(device).submit({id, run, cursor, continues});
}

bool withdraw_op(int64_t device, int64_t id) { return started(device).withdraw(id); }

void cancel_op(int64_t device, int64_t id) { started(device).cancel(id); }

// The id is -1 once the workers have stopped.
std::tuple<int64_t, std::string> collect_op(int64_t device) {
  const Outcome outcome = started(device).collect().value_or(Outcome{-1, ""});
  return {outcome.id, outcome.failure};
}

void close_cursor_op(int64_t device, int64_t cursor) { started(device).close_cursor(cursor); }

void stop_op(int64_t device) { started(device).stop(); }

void convert_op(std::vector<int64_t> picture, Tensor views, std::vector<int64_t> targets, int64_t device) {
  this_threads_uploader(device).convert(picture_from(picture), targets_from(views, targets));
}

void await_conversions_op(int64_t device) { this_threads_uploader(device).wait(); }

std::vector<int64_t> timers_op() {
  std::vector<int64_t> all;
  for (auto& t : timers)
    for (auto& v : t) all.push_back(v.exchange(0));
  return all;
}

}  // namespace

STABLE_TORCH_LIBRARY(torchvid_cuda, m) {
  m.def("timers() -> int[]");
  m.def("versions() -> (int, int)");
  m.def("capabilities(int device, int codec, bool is_444, int depth) -> int[]");
  m.def("start(int device, int threads) -> ()");
  m.def(
      "submit(int device, int id, int codec, bool is_444, int depth, int width, int height, Tensor headers, "
      "Tensor payload, Tensor packets, Tensor views, Tensor writes, int cursor, bool continues) -> ()");
  m.def("withdraw(int device, int id) -> bool");
  m.def("cancel(int device, int id) -> ()");
  m.def("collect(int device) -> (int, str)");
  m.def("close_cursor(int device, int cursor) -> ()");
  m.def("stop(int device) -> ()");
  m.def("convert(int[] picture, Tensor views, int[] targets, int device) -> ()");
  m.def("await_conversions(int device) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torchvid_cuda, CompositeExplicitAutograd, m) {
  m.impl("timers", TORCH_BOX(&timers_op));
  m.impl("versions", TORCH_BOX(&versions_op));
  m.impl("capabilities", TORCH_BOX(&capabilities_op));
  m.impl("start", TORCH_BOX(&start_op));
  m.impl("submit", TORCH_BOX(&submit_op));
  m.impl("withdraw", TORCH_BOX(&withdraw_op));
  m.impl("cancel", TORCH_BOX(&cancel_op));
  m.impl("collect", TORCH_BOX(&collect_op));
  m.impl("close_cursor", TORCH_BOX(&close_cursor_op));
  m.impl("stop", TORCH_BOX(&stop_op));
  m.impl("convert", TORCH_BOX(&convert_op));
  m.impl("await_conversions", TORCH_BOX(&await_conversions_op));
}

}  // namespace torchvid
