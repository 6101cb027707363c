#include "cuda/nvcuvid.h"

#include <stdexcept>
#include <string>

#include "cuda/runtime.h"
#include "symbols.h"

namespace torchvid::nvcuvid {
namespace {

Api open_library() {
  const Symbols bind("libnvcuvid.so.1");
  Api api;
  bind(api.get_capabilities, "cuvidGetDecoderCaps");
  bind(api.create_decoder, "cuvidCreateDecoder");
  bind(api.reconfigure, "cuvidReconfigureDecoder");
  bind(api.destroy_decoder, "cuvidDestroyDecoder");
  bind(api.decode, "cuvidDecodePicture");
  bind(api.get_status, "cuvidGetDecodeStatus");
  bind(api.map, "cuvidMapVideoFrame64");
  bind(api.unmap, "cuvidUnmapVideoFrame64");
  bind(api.create_parser, "cuvidCreateVideoParser");
  bind(api.parse, "cuvidParseVideoData");
  bind(api.destroy_parser, "cuvidDestroyVideoParser");
  return api;
}

}  // namespace

const Api& api() {
  static const Api opened = open_library();
  return opened;
}

void check(Result result, const char* action) {
  if (result == 0) return;
  const std::string cause =
      result == cudaErrorMemoryAllocation ? "out of memory" : "CUDA error " + std::to_string(result);
  throw DriverError(result, std::string("NVDEC could not ") + action + " (" + cause + ")");
}

}  // namespace torchvid::nvcuvid
