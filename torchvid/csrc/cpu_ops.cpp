// The ops of the _cpu library. torchvid/index/ and torchvid/kernel/ wrap them and say what they take and return.
#include <stdexcept>
#include <tuple>

#include "kernel/host.h"
#include "parse/inspector.h"
#include "parse/mp4.h"
#include "picture_argument.h"
#include "tensors.h"

namespace torchvid {
namespace {

// Three tensors for each track: its header, its configuration record and its samples. The flag says "too long".
std::tuple<std::vector<Tensor>, bool> parse_moov_op(Tensor moov, int64_t max_samples) try {
  std::vector<Tensor> tensors;
  for (Track& track : parse_moov(records<uint8_t>(moov), max_samples)) {
    tensors.push_back(to_tensor(std::vector{track.header}));
    tensors.push_back(to_tensor(Buffer(track.configuration.begin(), track.configuration.end())));
    tensors.push_back(to_tensor(std::move(track.samples)));
  }
  return {tensors, false};
} catch (const std::length_error&) {
  return {std::vector<Tensor>(), true};
}

std::tuple<int64_t, Tensor, Tensor> read_configuration_op(int64_t codec, Tensor record) {
  Configuration configuration = read_configuration(Codec{codec}, records<uint8_t>(record));
  std::vector<SequenceFormat> formats;
  if (configuration.format) formats.push_back(*configuration.format);
  return {configuration.length_size, to_tensor(std::move(configuration.headers)), to_tensor(std::move(formats))};
}

struct Span {
  int64_t offset, size;
};

struct InspectedPacket {
  Span span;
  PacketFacts facts;
};

std::tuple<Tensor, Tensor, std::vector<Tensor>, int64_t> inspect_op(int64_t codec, int64_t length_size, Tensor headers,
                                                                    int64_t last_order, Tensor data, Tensor spans,
                                                                    bool track_headers) {
  const auto inspector = make_inspector(Codec{codec}, length_size, records<uint8_t>(headers));
  inspector->last_order = last_order;
  const Bytes bytes = records<uint8_t>(data);
  Buffer payload;
  payload.reserve(bytes.size());
  std::vector<InspectedPacket> packets;
  std::vector<Tensor> snapshots;
  for (const Span& span : records<Span>(spans)) {
    STD_TORCH_CHECK(span.offset >= 0 && span.size >= 0 && span.size <= std::ssize(bytes) - span.offset,
                    "a packet lies outside the data");
    const int64_t start = payload.size();
    const PacketFacts facts = inspector->inspect(bytes.subspan(span.offset, span.size), payload);
    packets.push_back({{start, std::ssize(payload) - start}, facts});
    if (track_headers && facts.flags & kNewHeaders) snapshots.push_back(to_tensor(inspector->headers()));
  }
  if (track_headers) snapshots.push_back(to_tensor(inspector->headers()));
  return {to_tensor(std::move(payload)), to_tensor(std::move(packets)), snapshots, inspector->last_order};
}

void convert_op(std::vector<int64_t> picture, Tensor views, std::vector<int64_t> targets, int64_t instructions) {
  for (const Target& target : targets_from(views, targets)) {
    convert_on_host(picture_from(picture), *target.view, target.address, InstructionSet{instructions});
  }
}

}  // namespace

STABLE_TORCH_LIBRARY(torchvid, m) {
  m.def("parse_moov(Tensor moov, int max_samples) -> (Tensor[], bool)");
  m.def("read_configuration(int codec, Tensor record) -> (int, Tensor, Tensor)");
  m.def(
      "inspect(int codec, int length_size, Tensor headers, int last_order, Tensor data, Tensor spans, "
      "bool track_headers) -> (Tensor, Tensor, Tensor[], int)");
  m.def("convert(int[] picture, Tensor views, int[] targets, int instructions) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torchvid, CompositeExplicitAutograd, m) {
  m.impl("parse_moov", TORCH_BOX(&parse_moov_op));
  m.impl("read_configuration", TORCH_BOX(&read_configuration_op));
  m.impl("inspect", TORCH_BOX(&inspect_op));
  m.impl("convert", TORCH_BOX(&convert_op));
}

}  // namespace torchvid
