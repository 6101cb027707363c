// The torchvid._cuda module. torchvid/_cuda.pyi says what its functions take and return.
#include "binding.h"

#include "cuda/uploader.h"
#include "cuda/workers.h"

namespace torchvid {
namespace {

using binding::Gil;
using binding::method;

// Never destroyed: at exit, and in a forked child, CUDA may already be gone.
Workers*& workers_of(int64_t device) {
  static auto* mutex = new std::mutex;
  static auto* workers = new std::map<int64_t, Workers*>;
  const std::lock_guard lock(*mutex);
  return (*workers)[device];
}

Workers& started(int64_t device) {
  if (!workers_of(device)) throw std::logic_error("the device's workers have not been started");
  return *workers_of(device);
}

// The CUDA version that this library was built with, and the newest that the driver runs.
std::tuple<int64_t, int64_t> versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return {CUDART_VERSION, driver};
}

// All zeros if the device does not decode this kind.
std::vector<int64_t> capabilities(int64_t device, Codec codec, bool is_444, int64_t depth) {
  const DecoderKind kind(codec, is_444, depth);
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

void start(int64_t device, int engines, int threads) { workers_of(device) = new Workers(device, engines, threads); }

void submit(int64_t device, int64_t id, Codec codec, bool is_444, int64_t depth, int64_t width, int64_t height,
            std::span<const uint8_t> headers, std::span<const uint8_t> payload, std::span<const RunPacket> packets,
            std::span<const View> views, std::vector<std::tuple<int64_t, int64_t, uintptr_t>> writes, int64_t cursor,
            bool continues) {
  Run run{{codec, is_444, depth}, width, height, headers, payload, packets, views, {}};
  for (const auto& [packet, view, address] : writes)
    run.writes.push_back({packet, view, reinterpret_cast<void*>(address)});
  started(device).submit({id, std::move(run), cursor, continues});
}

int64_t withdraw(int64_t device, int64_t id) { return started(device).withdraw(id); }

void cancel(int64_t device, int64_t id) { started(device).cancel(id); }

std::vector<std::tuple<int64_t, std::string>> collect(int64_t device) {
  std::vector<std::tuple<int64_t, std::string>> outcomes;
  for (const Outcome& outcome : started(device).collect()) outcomes.emplace_back(outcome.id, outcome.failure);
  return outcomes;
}

void close_cursor(int64_t device, int64_t cursor) { started(device).close_cursor(cursor); }

void stop(int64_t device) { started(device).stop(); }

binding::Handle<Converter> make_converter(int64_t device) { return make_uploading_converter(device); }

PyMethodDef methods[] = {method<versions, Gil::kRelease>("versions"),
                         method<capabilities, Gil::kRelease>("capabilities"),
                         method<start, Gil::kRelease>("start"),
                         method<submit, Gil::kHold>("submit"),
                         method<withdraw, Gil::kHold>("withdraw"),
                         method<cancel, Gil::kHold>("cancel"),
                         method<collect, Gil::kRelease>("collect"),
                         method<close_cursor, Gil::kHold>("close_cursor"),
                         method<stop, Gil::kRelease>("stop"),
                         method<make_converter, Gil::kHold>("make_converter"),
                         {}};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "torchvid._cuda", nullptr, -1, methods};

}  // namespace
}  // namespace torchvid

PyMODINIT_FUNC PyInit__cuda() { return PyModule_Create(&torchvid::definition); }
