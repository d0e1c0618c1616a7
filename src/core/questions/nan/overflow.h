// Whether a finite number that is computed from an overflow is right.
//
// An overflow stands for a value that is known only to exceed its dtype's range. That lower bound,
// its *magnitude*, is carried through later calls: a square root takes its root, a mean divides it.
// Dividing by the Inf then gives 0, where the true quotient is at most the numerator over the
// magnitude. If that bound is negligible, the 0 is right:
//
//   1 / (1 + torch.exp(-x))                    # at most 1 / 65504 is lost
//   x / x.square().mean(-1, keepdim=True).sqrt()   # the true quotient is about 1
#pragma once

#include <optional>

#include "core/questions/nan/followed_call.h"

namespace torchtap::questions {

struct NewInf {
  InfKind kind = InfKind::kOther;
  float magnitude = kTrulyInfinite;
};

// For a result whose infinities the call has made itself.
NewInf classify_inf(const FollowedCall& at, const TensorValues& result);

// The magnitude of the infinities of `result`, from that of those in `input`.
float magnitude_after(const FollowedCall& at, const TensorValues& input, const TensorValues& result,
                      float magnitude);

// If the call divides by `input`, the most that the zeros in `result` can truly be.
std::optional<double> lost_quotient(const FollowedCall& at, const TensorValues& input,
                                    const TensorValues& result, float magnitude);

// The same after one more call, which reads such zeros in `input`. None if that cannot be told.
std::optional<double> lost_after(const FollowedCall& at, const TensorValues& input,
                                 const TensorValues& result, double lost);

// Whether an error of `lost` in some elements makes `result` wrong.
bool is_significant(double lost, const TensorValues& result, InfKind kind);

// Whether the call clamps the infinities of `input` to a bound that stands in for their value. A
// bound far below the magnitude, as in `x.exp().clamp(max=100)`, is what the true value gives too.
bool clamps_wrongly(const FollowedCall& at, const TensorValues& input, const TensorValues& result,
                    float magnitude);

// Whether a comparison of the infinities of `input` could turn out otherwise for their true values.
bool comparison_is_open(const FollowedCall& at, const TensorValues& input,
                        const TensorValues& result, float magnitude);

}  // namespace torchtap::questions
