#include "core/model/cost.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/saturating.h"
#include "core/model/call_tensors.h"
#include "core/model/flops.h"

namespace torchtap::model {
namespace {

// The shape of a sparse or ragged tensor does not determine its size.
uint64_t bytes_of(const Value& tensor, const SegmentHeader& header) {
  if (header.layouts[tensor.tensor().layout].starts_with("sparse") ||
      std::ranges::any_of(tensor.sizes(), [](Word size) { return size > INT64_MAX; })) {
    return 0;
  }
  return saturating_product(std::array<Word, 2>{header.element_bytes(tensor.tensor().dtype),
                                                saturating_product(tensor.sizes())});
}

uint64_t bytes_produced(const Call& call) {
  if (is(call, Trait::kKeepsValues) || is(call, Trait::kWrapsData) || is(call, Trait::kReadsOut))
    return 0;
  uint64_t bytes = 0;
  for_each_tensor(call.results->values, [&](const Value& tensor) {
    bytes = saturating_sum(bytes, bytes_of(tensor, call.header()));
  });
  if (!is(call, Trait::kWritesArguments)) return bytes;
  std::set<uint64_t> returned;
  for (const TensorRef& output : call.outputs) returned.insert(output.id);
  for (const CallTensor& input : input_tensors(call)) {
    if (input.written && !returned.contains(input.ref->id)) {
      bytes = saturating_sum(bytes, bytes_of(input.type, call.header()));
    }
  }
  return bytes;
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  flops = saturating_sum(flops, other.flops);
  bytes = saturating_sum(bytes, other.bytes);
  return *this;
}

Cost cost_of(const Call& call) {
  if (!call.finished() || call.raised() || !call.at(Level::kOp)) return {};
  return {flops_of(call), bytes_produced(call)};
}

}  // namespace torchtap::model
