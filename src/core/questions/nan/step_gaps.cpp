#include "core/questions/nan/step_gaps.h"

#include <algorithm>
#include <vector>

namespace torchtap::questions {

bool StepGaps::enter(const Call& call) {
  salt_ = 0;
  const bool windows = !call.header().windows.empty();
  if (!windows && !trimmed_) return false;
  const auto [found, first] = processes_.try_emplace(call.process_key());
  Process& process = found->second;
  const bool skipped = (first && trimmed_) || (windows && call.context.step > process.next_step);
  if (skipped) process.trimmed_start = first && trimmed_;
  trimmed_start_ = process.trimmed_start;
  if (skipped) process.salt = mix(call.process_key(), call.context.step) | 1;
  process.next_step = std::max(process.next_step, call.context.step + 1);
  salt_ = process.salt;
  return skipped;
}

bool StepGaps::is_older(const Memory& memory) {
  if (salt_ == 0) return false;
  const Region* known = known_.find(memory.storage);
  return known == nullptr || !known->covers(memory.region);
}

void StepGaps::know(const Memory& memory) {
  Region& known = known_[key(memory.storage)];
  if (known.empty() || memory.region.covers(known)) known = memory.region;
}

void StepGaps::know_new_storages(const Call& call) {
  // torch.from_numpy() and torch.load() bring a storage in as an argument.
  const bool brings = is(call, Trait::kSharesStorage) && !is(call, Trait::kReadsOut);
  std::vector<uint64_t> given;
  given.reserve(call.inputs.size());
  for (const TensorRef& input : call.inputs) given.push_back(input.storage);
  std::ranges::sort(given);
  for (const TensorRef& output : call.outputs) {
    if (brings || !std::ranges::binary_search(given, output.storage)) {
      know({storage_key(call, output), Region::whole_storage()});
    }
  }
}

void StepGaps::learn(const Call& call) {
  if (salt_ == 0) return;
  if (call.at(Level::kOp)) know_new_storages(call);
  if (call.values.empty()) return;
  const std::vector<CallTensor> inputs = input_tensors(call);
  for (const TensorValues& values : call.values) {
    if (values.access != Access::kResult && values.checked() && values.non_finite() == 0) {
      know(inputs[values.tensor].memory(call));
    }
  }
}

}  // namespace torchtap::questions
