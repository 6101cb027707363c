// Host tensors as arrays of records. Python builds the same records as NumPy arrays or named tuples.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <span>
#include <type_traits>
#include <vector>

namespace torchvid {

using torch::stable::Tensor;

template <typename Record>
std::span<const Record> records(const Tensor& tensor) {
  const size_t bytes = tensor.numel() * tensor.element_size();
  STD_TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous() && bytes % sizeof(Record) == 0,
                  "expected a contiguous host tensor of whole records");
  return {static_cast<const Record*>(tensor.data_ptr()), bytes / sizeof(Record)};
}

template <typename Record>
const Record& record(const Tensor& tensor) {
  const auto all = records<Record>(tensor);
  STD_TORCH_CHECK(all.size() == 1, "expected one record");
  return all[0];
}

// Hands a vector to a flat tensor without copying it: bytes as uint8, and records as their int64 fields.
template <typename Record>
Tensor to_tensor(std::vector<Record> values) {
  using torch::headeronly::ScalarType;
  constexpr bool kIsByte = std::is_same_v<Record, uint8_t>;
  constexpr ScalarType kType = kIsByte ? ScalarType::Byte : ScalarType::Long;
  const int64_t size = values.size() * (kIsByte ? 1 : sizeof(Record) / sizeof(int64_t));
  if (size == 0) return torch::stable::empty({0}, kType);
  auto* owner = new std::vector<Record>(std::move(values));
  const torch::stable::Device host(torch::headeronly::DeviceType::CPU);
  return torch::stable::from_blob(owner->data(), {size}, {1}, host, kType, [owner](void*) { delete owner; });
}

}  // namespace torchvid
