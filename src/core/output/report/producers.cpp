#include "core/output/report/producers.h"

#include <algorithm>

namespace torchtap::output {
namespace {

constexpr size_t kWritesOfStorage = 16;

bool has_storage(const CallTensor& tensor) {
  return (tensor.type.tensor().flags & TensorType::kHasStorage) != 0;
}

// A tensor without a storage stands for its own.
uint64_t storage_key(const Call& call, const CallTensor& tensor) {
  return mix(call.process_key(), has_storage(tensor) ? tensor.ref->storage : tensor.ref->id);
}

}  // namespace

bool writes_argument(const Call& call, const CallTensor& argument) {
  return call.op().has(kOperatorCollective) ||
         (argument.mutated() && !call.op().has(kOperatorKeepsValues));
}

const std::vector<Producer>& Producers::add(const Entry& entry,
                                            const std::vector<CallTensor>& inputs, uint32_t op) {
  const Call& call = *entry.call;
  found_.clear();
  for (size_t place = 0; place < inputs.size(); ++place) {
    found_.push_back(find(call, inputs[place], entry.inputs[place]));
  }
  for (const CallTensor& input : inputs) {
    if (writes_argument(call, input)) {
      note_write(call, input, {Producer::Kind::kWritten, op, entry.index});
    }
  }
  for (const uint64_t number : entry.outputs) {
    if (number < tensors_) continue;
    tensors_ = number + 1;
    makers_[number] = {Producer::Kind::kMade, op, entry.index};
  }
  return found_;
}

Producer Producers::find(const Call& call, const CallTensor& input, uint64_t number) {
  if (number >= tensors_) {
    tensors_ = number + 1;
    makers_[number].kind = Producer::Kind::kOutside;
  }
  const Producer maker = makers_[number];
  if (const std::vector<Write>* writes = writes_.find(storage_key(call, input))) {
    for (auto write = writes->rbegin(); write != writes->rend(); ++write) {
      if (maker.is_call() && write->producer.index <= maker.index) break;
      if (write->ref.id == input.ref->id || may_share_elements(write->tensor(), input)) {
        return write->producer;
      }
    }
  }
  return maker;
}

void Producers::note_write(const Call& call, const CallTensor& input, const Producer& producer) {
  std::vector<Write>& writes = writes_[storage_key(call, input)];
  std::erase_if(writes, [&](const Write& write) { return write.ref.id == input.ref->id; });
  if (writes.size() == kWritesOfStorage) writes.erase(writes.begin());
  writes.push_back(
      {producer, *input.ref, input.type.operand, {input.type.body.begin(), input.type.body.end()}});
}

}  // namespace torchtap::output
