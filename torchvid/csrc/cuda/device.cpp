#include "cuda/device.h"

#include <array>
#include <future>
#include <utility>

#include "cuda/interpreter.h"
#include "cuda/kernel.h"
#include "cuda/session.h"

namespace torchvid {
namespace {

constexpr int kRunsPerEngine = 2;  // one is prepared while the other decodes
constexpr int kIdleDecodersPerEngine = 6;

thread_local const CudaGpu* adopter = nullptr;  // set by adopt_thread()

bool is_444(const PictureFormat& picture) { return picture.pixel_format.find("444") != std::string::npos; }

DecoderKind kind_of(const Table& table, const PictureFormat& picture) {
  return {table.stream.codec, is_444(picture), picture.depth};
}

std::string as_text(unsigned width, unsigned height) { return std::to_string(width) + "x" + std::to_string(height); }

}  // namespace

// Runs `work` on a new thread and waits for it, so that the caller's current CUDA device does not change.
template <typename Work>
void CudaGpu::on_own_thread(Work work) const {
  std::async(std::launch::async, [&] { enter_device(device_), work(); }).get();
}

CudaGpu::CudaGpu(int device) : device_(device), uploader_(device), finisher_(device) {
  on_own_thread([] { load_kernels(), load_interpreter(); });  // a failure shows again at a launch
}

// Asks about every kind of stream at once, because asking later could break a CUDA graph that is being captured.
void CudaGpu::ask_capabilities() {
  capabilities_.clear();
  for (const Codec codec : {Codec::kH264, Codec::kHevc, Codec::kVp8, Codec::kVp9, Codec::kAv1}) {
    for (const bool full_chroma : {false, true}) {
      for (const int depth : {8, 10, 12}) {
        const DecoderKind kind(codec, full_chroma, depth);
        nvcuvid::Capabilities answer{.codec = kind.codec, .chroma = kind.chroma, .extra_depth = kind.extra_depth};
        const nvcuvid::Result result = nvcuvid::api().get_capabilities(&answer);
        // A driver may know nothing of a later kind.
        if (capabilities_.empty() || result == cudaErrorMemoryAllocation) nvcuvid::check(result, "say what it decodes");
        const bool has_format = answer.surface_formats >> static_cast<int>(kind.surface_format()) & 1;
        if (result == 0 && answer.is_supported && has_format) capabilities_.emplace(kind, answer);
        if (capabilities_.empty()) throw std::runtime_error("this GPU has no video decoder");
      }
    }
  }
}

std::pair<std::string, bool> CudaGpu::start_nvdec() {
  const std::lock_guard lock(starting_);
  if (!engines_ && (!obstacle_ || lacked_memory_)) {
    try {
      on_own_thread([&] { ask_capabilities(); });
      const int engines = std::max<int>(capabilities_.begin()->second.engines, 1);
      shelf_.max_idle = kIdleDecodersPerEngine * engines;
      lacked_memory_ = false, engines_ = engines;
    } catch (const std::exception& error) {
      const auto* from_driver = dynamic_cast<const DriverError*>(&error);
      lacked_memory_ = from_driver && from_driver->is_out_of_memory();
      if (!obstacle_ || *obstacle_ != error.what()) obstacle_ = new std::string(error.what());
      backoff_.fail();
    }
  }
  return {engines_ ? "" : *obstacle_, lacked_memory_};
}

void CudaGpu::adopt_thread() { enter_device(device_), adopter = this; }

cudaStream_t CudaGpu::make_stream() {
  cudaStream_t stream = nullptr;
  on_own_thread([&] { stream = (new UrgentStream)->get(); });
  return stream;
}

void CudaGpu::empty_cache() {
  on_own_thread([&] { shelf_.free_idle(), uploader_.free_idle_memory(), finisher_.free_idle_memory(); });
}

std::unique_ptr<Converter> CudaGpu::make_converter() { return uploader_.make_converter(); }

int CudaGpu::capacity() const { return engines_ ? shelf_.most_at_once(kRunsPerEngine * engines_) : 0; }

std::string CudaGpu::refusal(const Table& table, const PictureFormat& picture) const {
  const std::string& codec = table.stream.codec_name;
  if (!suits_nvdec(table.stream.codec)) return codec + " is always decoded on the CPU";
  if (!engines_) return "NVDEC is out of reach: " + *obstacle_;
  if (table.is_irregular) return "this " + codec + " stream has fields, splices or a late start";
  const auto is_of = [&](const char* family) { return picture.pixel_format.starts_with(family); };
  const bool is_yuv = std::ranges::any_of(std::array{"yuv420p", "yuvj420p", "yuv444p", "yuvj444p"}, is_of);
  const auto found = capabilities_.find(kind_of(table, picture));
  if (!is_yuv || found == capabilities_.end()) return "this GPU does not decode " + codec + " " + picture.pixel_format;
  const nvcuvid::Capabilities& limits = found->second;
  if (picture.width < limits.min_width || picture.height < limits.min_height) {
    return "this GPU decodes " + codec + " only from " + as_text(limits.min_width, limits.min_height);
  }
  if (picture.width > limits.max_width || picture.height > limits.max_height ||
      picture.width * picture.height > int64_t{256} * limits.max_macroblocks) {
    return "this GPU decodes " + codec + " only up to " + as_text(limits.max_width, limits.max_height);
  }
  return "";
}

int64_t CudaGpu::decode(const Run& run, const std::atomic<bool>& can_dawdle, const Abandoned& abandoned) {
  enter_device(device_);
  Continuation* const onward = run.continuation.get();
  // A session that fails ends here, and waits for its last writes as it does.
  auto session = onward ? std::static_pointer_cast<Session>(std::exchange(onward->on_nvdec, nullptr)) : nullptr;
  if (!session) session = std::make_shared<Session>(shelf_, kind_of(*run.table, run.setup->format));
  // Unlike FFmpeg, NVDEC gives up a picture without being fed later ones.
  const std::span packets(run.packets.begin(),
                          std::ranges::upper_bound(run.packets, run.writes.back().packet, {}, &RunPacket::number));
  session->decode(run, packets, can_dawdle, abandoned);
  if (onward) {
    if (!packets.empty()) onward->next_packet = packets.back().number + 1;
    onward->on_nvdec = std::move(session), onward->is_usable = true;
  }
  return packets.size();
}

void CudaGpu::begin_visit() {
  if (adopter == this) return;
  if (should_retry()) start_nvdec();
  shelf_.begin_visit();
}

void CudaGpu::end_visit() {
  if (adopter != this) shelf_.end_visit();
}

bool CudaGpu::needs_visit() const { return shelf_.needs_visit() || should_retry(); }

}  // namespace torchvid
