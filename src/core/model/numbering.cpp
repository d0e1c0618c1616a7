#include "core/model/numbering.h"

namespace torchtap::model {

Entry& Numbering::peek(const Call& call) {
  const uint64_t tensors = tensors_;
  enter(call);
  for (const auto* refs : {&call.inputs, &call.outputs}) {
    for (const TensorRef& tensor : *refs) {
      uint64_t& slot = (*pages_)[tensor.id / kPageIds][tensor.id % kPageIds];
      if (slot > tensors) slot = 0;
    }
  }
  for (uint64_t& number : entry_.inputs) {
    if (call.is_event() && number >= tensors) number = kUnnumbered;
  }
  tensors_ = tensors;
  --calls_;
  return entry_;
}

Entry& Numbering::enter(const Call& call) {
  if (pages_ == nullptr || process_ != call.process_key()) {
    process_ = call.process_key();
    pages_ = &processes_[process_];
    recent_pages_ = {};
  }
  entry_.call = &call;
  entry_.index = calls_++;
  number(call.inputs, entry_.inputs);
  number(call.outputs, entry_.outputs);
  return entry_;
}

void Numbering::number(const std::vector<TensorRef>& tensors, std::vector<uint64_t>& numbers) {
  numbers.clear();
  for (const TensorRef& tensor : tensors) {
    auto& [page_number, page] = recent_pages_[tensor.id / kPageIds % recent_pages_.size()];
    if (page == nullptr || page_number != tensor.id / kPageIds) {
      page_number = tensor.id / kPageIds;
      page = &(*pages_)[page_number];
    }
    uint64_t& slot = (*page)[tensor.id % kPageIds];
    if (slot == 0) slot = ++tensors_;
    numbers.push_back(slot - 1);
  }
}

}  // namespace torchtap::model
