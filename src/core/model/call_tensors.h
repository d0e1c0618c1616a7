// The tensors of a call: their types, their parameters, the memory they cover and their summaries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "core/model/region.h"
#include "core/model/semantics.h"
#include "core/reader/call.h"
#include "format/value_reader.h"

namespace torchtap::model {

struct Memory {
  uint64_t storage = 0;  // See storage_key().
  Region region;

  bool overlaps(const Memory& other) const {
    return storage == other.storage && region.overlaps(other.region);
  }
};

// Unique among all processes of a trace. A tensor that has no storage, such as a sparse one, stands
// for its own storage.
inline uint64_t storage_key(const Call& call, const TensorRef& tensor) {
  return call.process_key() + tensor.storage;
}
inline uint64_t storage_key(const Call& call, const TensorValues& values) {
  return storage_key(call, call.tensor_of(values));
}

Memory memory_of(const Call& call, const Value& type, const TensorRef& tensor);

struct CallTensor {
  Value type;
  const TensorRef* ref = nullptr;
  const Parameter* parameter = nullptr;  // Null for a result.
  int64_t position = -1;                 // In the list that holds it, or -1 if none does.
  bool written = false;                  // An argument whose elements the call changes.

  Memory memory(const Call& call) const { return memory_of(call, type, *ref); }
};

// In the order of Call::inputs and Call::outputs.
std::vector<CallTensor> input_tensors(const Call& call);
std::vector<CallTensor> output_tensors(const Call& call);

// Calls `visit(index, memory)` for each of `inputs` that the call writes.
template <typename Visit>
void for_each_write(const Call& call, const std::vector<CallTensor>& inputs, const Visit& visit) {
  std::vector<CallTensor> outputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const CallTensor* tensor = &inputs[index];
    if (!tensor->written) continue;
    // A call can resize its `out=` argument. The result is then the same tensor in its new shape.
    if ((tensor->parameter->flags & kParameterKeywordOnly) != 0 && tensor->position < 0) {
      if (outputs.empty()) outputs = output_tensors(call);
      for (const CallTensor& output : outputs) {
        if (output.ref->id == tensor->ref->id) tensor = &output;
      }
    }
    visit(index, tensor->memory(call));
  }
}

// Whether `input` can affect `result`, which the same call returned or wrote.
inline bool feeds(const Call& call, const CallTensor& input, const CallTensor& result) {
  return input.position < 0 || result.position < 0 || input.position == result.position ||
         !is(call, Trait::kPerListItem);
}

// For `cat` and `stack`, the part of the result that each input fills. Empty for other calls.
std::vector<Memory> joined_pieces(const Call& call, const std::vector<CallTensor>& inputs,
                                  const CallTensor& result);

// The summaries of a call's tensors, by their indices. Null where there is none.
class CallSummaries {
 public:
  explicit CallSummaries(const Call& call);

  const TensorValues* of_input(size_t index) const { return reads_[index]; }
  const TensorValues* of_written(size_t index) const;  // An input, after the call has changed it.
  const TensorValues* of_output(size_t index) const { return afterwards(call_.outputs[index]); }

 private:
  const TensorValues* afterwards(const TensorRef& tensor) const;

  const Call& call_;
  std::vector<const TensorValues*> reads_;
  std::map<uint64_t, const TensorValues*> afterwards_;  // By tensor id.
};

}  // namespace torchtap::model
