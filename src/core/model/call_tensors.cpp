#include "core/model/call_tensors.h"

#include <span>

namespace torchtap::model {
namespace {

void collect(Words value, const Parameter* parameter, bool written,
             const std::vector<TensorRef>& refs, std::vector<CallTensor>& tensors) {
  if (const Value whole = ValueReader(value).value(); whole.tag == Tag::kTensor) {
    tensors.push_back({whole, &refs[tensors.size()], parameter, -1, written});
    return;
  }
  int64_t position = 0;
  for_each_tensor(value, [&](const Value& type) {
    tensors.push_back({type, &refs[tensors.size()], parameter, position++, written});
  });
}

}  // namespace

Memory memory_of(const Call& call, const Value& type, const TensorRef& tensor) {
  const TensorType facts = type.tensor();
  if ((facts.flags & TensorType::kHasStrides) == 0) {
    return {storage_key(call, tensor), Region::whole_storage()};
  }
  return {storage_key(call, tensor), Region(call.header().element_bytes(facts.dtype), tensor.offset,
                                            type.sizes(), type.strides())};
}

std::vector<CallTensor> input_tensors(const Call& call) {
  std::vector<CallTensor> tensors;
  tensors.reserve(call.inputs.size());
  ValueReader reader(call.arguments->values);
  for (const Parameter& parameter : call.op().parameters) {
    size_t count = 0;
    const Words value = reader.skip(count);
    if (count != 0) collect(value, &parameter, writes(call, parameter), call.inputs, tensors);
  }
  return tensors;
}

std::vector<CallTensor> output_tensors(const Call& call) {
  std::vector<CallTensor> tensors;
  if (!call.finished()) return tensors;
  tensors.reserve(call.outputs.size());
  for (ValueReader reader(call.results->values); !reader.done();) {
    size_t count = 0;
    collect(reader.skip(count), nullptr, false, call.outputs, tensors);
  }
  return tensors;
}

std::vector<Memory> joined_pieces(const Call& call, const std::vector<CallTensor>& inputs,
                                  const CallTensor& result) {
  std::vector<Memory> pieces;
  const bool stacks = is(call, Trait::kStacks);
  if (!stacks && !is(call, Trait::kConcatenates)) return pieces;
  const std::vector<Argument> arguments = arguments_of(call);
  const Value along = arguments.size() > 1 ? arguments[1].value() : Value();
  const size_t rank = result.type.strides().size();
  if (along.tag != Tag::kInt) return pieces;
  const size_t dim = along.body[0] + (along.integer() < 0 ? rank : 0);
  if (dim >= rank) return pieces;

  std::vector<Word> geometry(result.type.body.begin(), result.type.body.end());
  auto offset = static_cast<uint64_t>(result.ref->offset);
  for (const CallTensor& input : std::span(inputs).first(arguments[0].tensor_count)) {
    const Words sizes = input.type.sizes();
    // `cat` accepts an empty vector among tensors of any rank.
    const Word size = stacks ? 1 : sizes.size() == rank ? sizes[dim] : 0;
    geometry[dim] = size;
    pieces.push_back(memory_of(call, {Tag::kTensor, result.type.operand, geometry},
                               {0, result.ref->storage, static_cast<int64_t>(offset)}));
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

const TensorValues* CallSummaries::of_written(size_t index) const {
  const TensorValues* values = afterwards(call_.inputs[index]);
  return values != nullptr && values->access == Access::kWritten ? values : nullptr;
}

const TensorValues* CallSummaries::afterwards(const TensorRef& tensor) const {
  const auto found = afterwards_.find(tensor.id);
  return found != afterwards_.end() ? found->second : nullptr;
}

}  // namespace torchtap::model
