// The call that the search has come to, with its tensors and the taints of its inputs.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "core/model/dtypes.h"
#include "core/questions/nan/taint_map.h"

namespace torchtap::questions {

struct NonFiniteInput {
  const TensorValues* values;
  Taints taints;
};

struct FollowedCall {
  // `window` is added to the keys of storages: see StepGaps::key().
  FollowedCall(const Call& from, uint64_t window);

  const Call& call;
  uint64_t salt;
  std::vector<CallTensor> inputs;
  std::vector<CallTensor> outputs;
  std::optional<TouchedMemory> part;  // Of a large first argument.
  bool reads_part = false;
  bool given_nan = false;  // As a number among its arguments.
  bool given_inf = false;
  std::vector<NonFiniteInput> non_finite;  // Filled in by the search.

  const CallTensor& tensor_of(const TensorValues& values) const {
    return (values.access == Access::kResult ? outputs : inputs)[values.tensor];
  }
  std::string_view dtype(const TensorValues& values) const {
    return dtype_of(call, tensor_of(values));
  }

  // The recorder also summarises arguments that a call might have written but did not.
  bool produces(const TensorValues& values) const {
    return values.access == Access::kResult ||
           (values.access == Access::kWritten && tensor_of(values).written);
  }

  // The memory that a summary describes.
  TouchedMemory place_of(const TensorValues& values) const;

  // The summary of the first result that `input` affects, or null.
  const TensorValues* result_of(const TensorValues& input) const;
  // The summaries of the arguments that affect `result`, in order.
  std::vector<const TensorValues*> inputs_of(const TensorValues& result) const;
  // The value of a parameter that holds a number. None if it holds anything else.
  std::optional<double> number(std::string_view parameter) const;

 private:
  const std::vector<const TensorValues*>& of_list_item(int64_t position) const;

  // For `_foreach_` calls, which can have thousands of tensors. Built when first needed.
  mutable std::vector<std::vector<const TensorValues*>> by_position_;
};

}  // namespace torchtap::questions
