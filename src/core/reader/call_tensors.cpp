#include "core/reader/call_tensors.h"

#include <algorithm>

namespace torchtap::reader {
namespace {

// Sizes are untrusted, so sums of them wrap.
uint64_t distance(int64_t from, int64_t to) {
  return static_cast<uint64_t>(to) - static_cast<uint64_t>(from);
}

void collect(Words value, const Parameter* parameter, const std::vector<TensorRef>& refs,
             std::vector<CallTensor>& tensors) {
  int64_t position = ValueReader(value).value().is_sequence() ? 0 : -1;
  for_each_tensor(value, [&](const Value& type) {
    tensors.push_back({type, &refs[tensors.size()], parameter, position < 0 ? -1 : position++});
  });
}

// How far a view reaches within each period of `period` elements, or 0 if it has no such pattern.
uint64_t reach_within(const Value& type, uint64_t period) {
  uint64_t reach = 1;
  for (size_t dim = 0; dim < type.strides().size(); ++dim) {
    if (type.strides()[dim] % period != 0) reach += (type.sizes()[dim] - 1) * type.strides()[dim];
  }
  return reach <= period ? reach : 0;
}

}  // namespace

bool Region::covers(const Region& other) const {
  return first <= other.first && distance(first, other.first) + other.extent <= extent &&
         (elements >= extent || (first == other.first && elements == other.elements));
}

bool Region::overlaps(const Region& other) const {
  if (extent == 0 || other.extent == 0) return false;
  return first <= other.first ? distance(first, other.first) < extent
                              : distance(other.first, first) < other.extent;
}

Region CallTensor::region() const {
  if ((type.tensor().flags & TensorType::kHasStrides) == 0) return {0, INT64_MAX, INT64_MAX};
  Region region{ref->offset, 1, 1};
  for (size_t dim = 0; dim < type.sizes().size(); ++dim) {
    region.elements *= type.sizes()[dim];
    region.extent += (type.sizes()[dim] - 1) * type.strides()[dim];
  }
  if (region.elements == 0) region.extent = 0;
  return region;
}

std::vector<CallTensor> input_tensors(const Call& call) {
  std::vector<CallTensor> tensors;
  ValueReader reader(call.arguments->values);
  for (const Parameter& parameter : call.op().parameters) {
    size_t count = 0;
    collect(reader.skip(count), &parameter, call.inputs, tensors);
  }
  return tensors;
}

std::vector<CallTensor> output_tensors(const Call& call) {
  std::vector<CallTensor> tensors;
  if (!call.finished()) return tensors;
  for (ValueReader reader(call.results->values); !reader.done();) {
    size_t count = 0;
    collect(reader.skip(count), nullptr, call.outputs, tensors);
  }
  return tensors;
}

std::vector<JoinedPiece> joined_pieces(const Call& call, const std::vector<CallTensor>& inputs,
                                       const CallTensor& result) {
  std::vector<JoinedPiece> pieces;
  const bool stacks = call.op().name == "aten::stack";
  if ((!stacks && call.op().name != "aten::cat") || call.op().parameters.size() < 2) return pieces;
  ValueReader arguments(call.arguments->values);
  size_t tensors = 0;
  arguments.skip(tensors);
  const Value along = arguments.value();
  const size_t rank = result.type.strides().size();
  if (along.tag != Tag::kInt) return pieces;
  const size_t dim = along.body[0] + (along.integer() < 0 ? rank : 0);
  if (dim >= rank) return pieces;

  auto offset = static_cast<uint64_t>(result.ref->offset);
  for (const CallTensor& input : std::span(inputs).first(tensors)) {
    const Words sizes = input.type.sizes();
    // `cat` lets an empty vector stand among tensors of any rank.
    const Word size = stacks ? 1 : sizes.size() == rank ? sizes[dim] : 0;
    pieces.push_back(
        {static_cast<int64_t>(offset), {result.type.body.begin(), result.type.body.end()}});
    pieces.back().geometry[dim] = size;
    offset += size * result.type.strides()[dim];
  }
  return pieces;
}

CallSummaries::CallSummaries(const Call& call) : call_(call), reads_(call.inputs.size()) {
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kRead) {
      reads_[values.tensor] = &values;
    } else {
      // An argument that is written is often the result too.
      afterwards_[call.tensor_of(values).id] = &values;
    }
  }
}

const TensorValues* CallSummaries::of_written(size_t place) const {
  const TensorValues* values = afterwards(call_.inputs[place]);
  return values != nullptr && values->access == Access::kWritten ? values : nullptr;
}

const TensorValues* CallSummaries::afterwards(const TensorRef& tensor) const {
  const auto found = afterwards_.find(tensor.id);
  return found != afterwards_.end() ? found->second : nullptr;
}

bool may_share_elements(const CallTensor& left, const CallTensor& right) {
  // Offsets count elements, so those of different dtypes cannot be compared.
  if (left.type.tensor().dtype != right.type.tensor().dtype) return true;
  if (!left.region().overlaps(right.region())) return false;
  if (left.type.strides().empty() || right.type.strides().empty()) return true;
  // Columns of one matrix interleave: within each row they lie apart.
  return std::ranges::none_of(left.type.strides(), [&](uint64_t period) {
    if (period < 2) return false;
    const uint64_t left_reach = reach_within(left.type, period);
    const uint64_t right_reach = reach_within(right.type, period);
    const uint64_t gap = (static_cast<uint64_t>(right.ref->offset) % period + period -
                          static_cast<uint64_t>(left.ref->offset) % period) %
                         period;
    return left_reach != 0 && right_reach != 0 && gap >= left_reach && period - gap >= right_reach;
  });
}

}  // namespace torchtap::reader
