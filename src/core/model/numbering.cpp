#include "core/model/numbering.h"

namespace torchtap::model {

Entry& Numbering::peek(const Call& call) {
  const uint64_t tensors = tensors_;
  enter(call);
  Pages& pages = processes_[call.process_key()];
  for (const auto* refs : {&call.inputs, &call.outputs}) {
    for (const TensorRef& tensor : *refs) {
      uint64_t& slot = pages[tensor.id / kPageIds][tensor.id % kPageIds];
      if (slot > tensors) slot = 0;
    }
  }
  tensors_ = tensors;
  --calls_;
  return entry_;
}

Entry& Numbering::enter(const Call& call) {
  Pages& pages = processes_[call.process_key()];
  entry_.call = &call;
  entry_.index = calls_++;
  number(pages, call.inputs, entry_.inputs);
  number(pages, call.outputs, entry_.outputs);
  return entry_;
}

void Numbering::number(Pages& pages, const std::vector<TensorRef>& tensors,
                       std::vector<uint64_t>& numbers) {
  numbers.clear();
  for (const TensorRef& tensor : tensors) {
    uint64_t& slot = pages[tensor.id / kPageIds][tensor.id % kPageIds];
    if (slot == 0) slot = ++tensors_;
    numbers.push_back(slot - 1);
  }
}

}  // namespace torchtap::model
