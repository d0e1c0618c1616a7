#include "core/output/report/infinities.h"

#include <algorithm>
#include <cmath>

#include "core/model/masks.h"

namespace torchtap::output {
namespace {

bool is_given_inf(const Call& call) {
  for (ValueReader reader(call.arguments->values); !reader.done();) {
    const Value value = reader.value();
    if (value.tag == Tag::kFloat && std::isinf(value.real())) return true;
  }
  return false;
}

}  // namespace

bool Infinities::is_mask(const Memory& memory, const TensorValues& values) {
  if (deliberate_.latest(memory) == nullptr) {
    return looks_like_mask(values) &&
           (values.finite() != 0 || !values.has(TensorValues::kProduced));
  }
  return deliberate_.latest(memory, [](bool deliberate) { return !deliberate; }) == nullptr;
}

void Infinities::add(const Call& call) {
  masked_.clear();
  if (std::ranges::none_of(call.values, [&](const TensorValues& values) {
        return values.infs() != 0 ||
               (values.access == Access::kWritten && deliberate_.tracks(storage_key(call, values)));
      })) {
    return;
  }
  const std::vector<CallTensor> inputs = input_tensors(call);
  const std::vector<CallTensor> outputs = output_tensors(call);
  const TensorValues* mask = nullptr;
  bool accidental = false;
  for (const TensorValues& values : call.values) {
    if (values.access != Access::kRead || values.infs() == 0) continue;
    if (is_mask(inputs[values.tensor].memory(call), values)) {
      masked_.push_back(mask = &values);
    } else {
      accidental = true;
    }
  }
  const bool given = is_given_inf(call);
  const auto is_deliberate = [&](const TensorValues& result) {
    if (is(call, Trait::kWrapsData)) return looks_like_mask(result);
    if (accidental || given || mask == nullptr) return given && !accidental;
    const bool collapses = result.finite() == 0 && mask->finite() != 0;
    return !collapses && !is(call, Trait::kLoss) && !overflows_beside_mask(call, *mask, result);
  };
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kRead || !values.checked()) continue;
    const Memory memory =
        (values.access == Access::kResult ? outputs : inputs)[values.tensor].memory(call);
    if (values.infs() == 0) {
      deliberate_.overwrite(memory);
      continue;
    }
    const bool deliberate = is_deliberate(values);
    deliberate_.write(memory, deliberate);
    if (deliberate) masked_.push_back(&values);
  }
  std::ranges::sort(masked_);
}

}  // namespace torchtap::output
