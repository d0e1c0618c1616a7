// Tells the infinities of an attention or logit mask from those of an overflow, by their summaries.
#pragma once

#include "core/model/dtypes.h"
#include "core/model/semantics.h"

namespace torchtap::model {

// Nothing but zeros and infinities, as in `torch.full((n, n), -inf).triu(1)`.
inline bool looks_like_mask(const TensorValues& values) {
  return values.summary.nans == 0 && values.summary.min == 0 && values.summary.max == 0;
}

// The same for values that may be a sample of a larger tensor: one -inf can be bad data.
inline bool looks_like_part_of_mask(const TensorValues& values) {
  return looks_like_mask(values) && values.finite() != 0 && values.summary.positive_infs == 0;
}

// A computed mask: `keep.float().log()`, or the sum of two masks that hold `finfo(dtype).min`.
inline bool may_serve_as_mask(const TensorValues& values) {
  constexpr double kLowestHalf = -65504;
  const Summary& summary = values.summary;
  return summary.nans == 0 && summary.positive_infs == 0 && values.finite() != 0 &&
         summary.max == 0 && (summary.min == 0 || summary.min <= kLowestHalf);
}

// Whether `input` holds the finite stand-in for -inf that masks use, and `result` has only turned
// that into -inf: `scores + finfo(float16).min`, or `scores.masked_fill(mask, -1e9).half()`.
inline bool overflows_finite_mask(const TensorValues& input, std::string_view input_dtype,
                                  const TensorValues& result, std::string_view result_dtype) {
  constexpr double kFarBeyond = 1e4;
  if (result.summary.nans != 0 || result.summary.positive_infs != 0) return false;
  return input.summary.min == -largest_value(input_dtype) ||
         (input.summary.min / kFarBeyond < -largest_value(result_dtype) && result.finite() != 0);
}

// Whether `result` has infinities that the masked argument does not account for, as when
// `(scores + mask).half()` overflows in a position that is not masked.
inline bool overflows_beside_mask(const Call& call, const TensorValues& mask,
                                  const TensorValues& result) {
  const bool is_bias = mask.tensor == 0 && is(call, Trait::kAddsBias);
  const bool flips = !is_bias && is(call, Trait::kCanFlipSign);
  if (!flips && result.summary.positive_infs != 0 && mask.summary.positive_infs == 0) return true;
  return call.inputs.size() == 1 && !is(call, Trait::kSpreadsValues) &&
         result.count == mask.count && result.infs() > mask.infs();
}

}  // namespace torchtap::model
