#include "analysis/numbering.h"

namespace torchtap {

const Entry& Numbering::enter(const Call& call) {
  const ProcessInfo& process = call.header().process;
  Pages& pages = processes_[mix(process.token, static_cast<uint64_t>(process.pid))];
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

}  // namespace torchtap
