// Computing a call a second time, in a wider float type, on copies of its arguments.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <functional>
#include <optional>
#include <vector>

#include "adapter/intercept/mode_stack.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

// Hides the tool's own calls from autograd, autocast, modes and observers, within a scope.
class OwnCalls {
  at::AutoDispatchBelowADInplaceOrView no_autograd_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  at::DisableRecordFunctionGuard no_observers_;
  MovedCursor no_modes_{{ModeCursor::current().head, nullptr}};
};

// Whether a second run computes the same floating-point function without side effects: the call is
// to an ATen operator on dense tensors that is not a view, draws no random numbers and fills its
// results.
bool can_rerun(const Call& call);

// The narrowest floating-point type among the call's tensors and its dtype arguments.
c10::ScalarType narrowest_float(const Call& call);

// `wide`, or its complex counterpart, if `dtype` is a narrower floating or complex type. Else
// `dtype`.
c10::ScalarType widened(c10::ScalarType dtype, c10::ScalarType wide);

// A tensor that a call returned or wrote to, and the same from the wide run.
struct Outcome {
  at::Tensor actual;
  at::Tensor wide;
};

// Returns a copy of a tensor in the given dtype.
using Widen = std::function<at::Tensor(const at::Tensor&, c10::ScalarType)>;

// Answers the call unchanged, then reruns it in `wide`. Empty if the operator fails in that dtype.
std::optional<std::vector<Outcome>> answer_and_rerun(Call& call, c10::ScalarType wide,
                                                     const Widen& widen);

}  // namespace torchtap::adapter
