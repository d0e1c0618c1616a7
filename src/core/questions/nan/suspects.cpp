#include "core/questions/nan/suspects.h"

#include <algorithm>

#include "core/model/dtypes.h"

namespace torchtap::questions {
namespace {

// Whether plain sums and products can have overflowed, or met an infinity.
bool is_near_overflow(const Call& call) {
  // The product of four such numbers overflows float32.
  constexpr double kLarge = 4e9;
  const std::vector<CallTensor> inputs = input_tensors(call);
  return std::ranges::any_of(call.values, [&](const TensorValues& values) {
    if (values.access == Access::kResult) return false;
    if (values.access == Access::kRead) {
      return values.infs() != 0 || values.largest_magnitude() > kLarge;
    }
    const std::string_view dtype = dtype_of(call, inputs[values.tensor]);
    return values.infs() != 0 && largest_value(dtype) < kLarge;
  });
}

}  // namespace

std::vector<const FusedOp*> suspects_in(const Call& call) {
  std::vector<const FusedOp*> ops = fused_ops(call, call.part);
  if (!is_kernel(call)) return ops;
  std::vector<const FusedOp*> suspects;
  std::vector<const FusedOp*> arithmetic;
  for (const FusedOp* op : ops) {
    const Traits traits = traits_by_name(op->op);
    if ((traits & bit_of(Trait::kHasBadInputs)) != 0 || (op->flags & kFusedGivenNan) != 0) {
      suspects.push_back(op);
    } else if ((traits & bit_of(Trait::kOnlyMoves)) == 0) {
      arithmetic.push_back(op);
    }
  }
  if (suspects.empty() || is_near_overflow(call) || (fused_flags(call) & kFusedGivenInf) != 0) {
    suspects.insert(suspects.end(), arithmetic.begin(), arithmetic.end());
  }
  return suspects.empty() ? ops : suspects;
}

}  // namespace torchtap::questions
