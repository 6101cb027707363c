// The torchvid._cuda module. torchvid/_cuda.pyi says what its functions take and return.
#include "python/binding.h"

#include "cuda/device.h"

namespace torchvid {
namespace {

using binding::Gil;
using binding::Handle;
using binding::method;

CudaGpu& cuda(const Handle<Gpu>& gpu) { return static_cast<CudaGpu&>(*gpu); }

// The CUDA version that this library was built with, and the newest that the driver runs.
std::tuple<int64_t, int64_t> versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return {CUDART_VERSION, driver};
}

Handle<Gpu> make_gpu(int device) {
  return {new CudaGpu(device), [](Gpu*) {}};
}

std::tuple<std::string, bool> start_nvdec(Handle<Gpu> gpu) { return cuda(gpu).start_nvdec(); }

void adopt_thread(Handle<Gpu> gpu) { cuda(gpu).adopt_thread(); }

uintptr_t make_stream(Handle<Gpu> gpu) { return reinterpret_cast<uintptr_t>(cuda(gpu).make_stream()); }

void empty_cache(Handle<Gpu> gpu) { cuda(gpu).empty_cache(); }

PyMethodDef methods[] = {method<versions, Gil::kRelease>("versions"),
                         method<make_gpu, Gil::kRelease>("make_gpu"),
                         method<start_nvdec, Gil::kRelease>("start_nvdec"),
                         method<adopt_thread, Gil::kRelease>("adopt_thread"),
                         method<make_stream, Gil::kRelease>("make_stream"),
                         method<empty_cache, Gil::kRelease>("empty_cache"),
                         {}};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "torchvid._cuda", nullptr, -1, methods};

}  // namespace
}  // namespace torchvid

PyMODINIT_FUNC PyInit__cuda() { return PyModule_Create(&torchvid::definition); }
