#include "core/questions/diff/eager_steps.h"

#include <algorithm>
#include <functional>

#include "core/model/dtypes.h"
#include "core/model/flops.h"
#include "core/model/module_path.h"
#include "format/settings.h"

namespace torchtap::questions {
namespace {

// A kernel keeps float32 between its operators, and sums in another order. These allow for a few
// roundings of the short types, and for long sums in the others.
double rounding_of(std::string_view dtype) {
  if (dtype.starts_with("float8")) return 0.2;
  if (dtype == "bfloat16") return 3e-2;
  if (dtype == "float16" || dtype == "complex32") return 4e-3;
  if (dtype == "float64" || dtype == "complex128") return 1e-11;
  return is_floating(dtype) ? 2e-5 : 0;
}

double rounding_in(const Call& call) {
  double rounding = 0;
  for (const CallTensor& result : output_tensors(call)) {
    rounding = std::max(rounding, rounding_of(dtype_of(call, result)));
    if (call.header().device_types[result.type.tensor().device.type] != "cuda") continue;
    const Settings settings = Settings::unpack(call.settings);
    const bool convolves = base_name(call.op()).starts_with("convolution");
    if ((convolves ? settings.cuda_convolution : settings.cuda_matmul) != Float32Mode::kFull) {
      rounding = std::max(rounding, rounding_of("float16"));
    }
  }
  return rounding;
}

uint64_t place_of(OptionalText module, const StackFrame& source, Phase phase, uint64_t count) {
  const std::string path = shown_path(module.value_or(""));
  const std::string_view file = source.file.value_or("");
  const uint64_t where =
      !path.empty() ? hash_text(path) : hash_text(file.substr(file.rfind('/') + 1)) + source.line;
  return mix(where + static_cast<uint64_t>(phase), count);
}

}  // namespace

std::optional<CallKey> EagerStep::counterpart_of(const FusedOp& op, Phase phase,
                                                 uint64_t count) const {
  const uint64_t place = place_of(op.module, op.source, phase, count);
  for (const uint64_t key : {mix(place, op.source.line), place}) {
    if (const auto found = by_place.find(key); found != by_place.end()) return found->second;
  }
  return std::nullopt;
}

bool EagerStep::also_computes(const FusedOp& op, Phase phase, uint64_t count) const {
  const uint64_t place = mix(place_of(op.module, op.source, phase, count), op.source.line);
  return by_place.contains(mix(place, hash_text(op.op)));
}

const EagerStep& EagerSteps::at(uint64_t step) {
  if (as_one_) step = 0;
  while (has_next_ || source_.next(next_)) {
    const uint64_t own = as_one_ ? 0 : next_.step;
    has_next_ = own > step;
    if (has_next_) break;
    add(steps_[own]);
  }
  std::erase_if(steps_, [step](const auto& old) { return old.first + 1 < step; });
  return steps_[step];
}

void EagerSteps::add(EagerStep& step) const {
  const Call& call = source_.call();
  const bool is_output = shows_output(next_);
  if (is_output) step.output_sites.insert(next_.site());
  step.calls.insert(call_hash(next_));
  step.rounding = std::max(step.rounding, rounding_in(call));
  for (const TensorValues& values : call.values) {
    if (!values.summarised()) continue;
    step.values.add(values);
    if (values.access == Access::kRead) {
      if (is_output) step.outputs.add(values);
      continue;
    }
    const Origin& origin = call.origin();
    const uint64_t place = place_of(origin.module, origin, call.phase(), values.count);
    step.by_place[place] = step.by_place[mix(place, origin.line)] = call.key;
    if (call.phase() == Phase::kForward && (is(call, Trait::kPointwise) || flops_of(call) != 0)) {
      step.by_place[mix(mix(place, origin.line), next_.op)] = call.key;
    }
  }
}

}  // namespace torchtap::questions
