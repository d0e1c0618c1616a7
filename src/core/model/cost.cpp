#include "core/model/cost.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "base/saturating.h"
#include "core/model/flops.h"
#include "core/reader/call_tensors.h"

namespace torchtap::model {
namespace {

// A dtype's name holds its bits. Those of under eight take a byte, packed or not.
uint64_t element_bytes(std::string_view dtype) {
  dtype.remove_prefix(std::min(dtype.find_first_of("0123456789"), dtype.size()));
  uint64_t bits = 0;
  std::from_chars(dtype.begin(), dtype.end(), bits);
  return std::max<uint64_t>(bits / 8, 1);
}

// The shape of a sparse or ragged tensor does not tell its size.
uint64_t bytes_of(const Value& tensor, const SegmentHeader& header) {
  if (header.layouts[tensor.tensor().layout].starts_with("sparse") ||
      std::ranges::any_of(tensor.sizes(), [](Word size) { return size > INT64_MAX; })) {
    return 0;
  }
  return saturating_product(std::array<Word, 2>{element_bytes(header.dtypes[tensor.tensor().dtype]),
                                                saturating_product(tensor.sizes())});
}

uint64_t bytes_produced(const Call& call) {
  if (call.op().has(kOperatorKeepsValues | kOperatorTakesIn | kOperatorReadsOut)) return 0;
  uint64_t bytes = 0;
  for_each_tensor(call.results->values, [&](const Value& tensor) {
    bytes = saturating_sum(bytes, bytes_of(tensor, call.header()));
  });
  for (const CallTensor& input : input_tensors(call)) {
    if (input.mutated() && std::ranges::count(call.outputs, input.ref->id, &TensorRef::id) == 0) {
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
