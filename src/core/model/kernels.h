// The data flow inside a kernel that Inductor has fused.
//
// One such kernel can write many tensors, each from some of its arguments, and read again what it
// has written. A *part* of the kernel is the computation of one written argument.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/model/call_tensors.h"

namespace torchtap::model {

class KernelParts {
 public:
  // There are none if the call is no fused kernel, or the trace does not tell its data flow.
  explicit KernelParts(const Call& call);

  size_t size() const { return parts_.size(); }
  size_t written_by(size_t part) const { return parts_[part].tensor; }  // Among the call's inputs.

  // The same call, with only the summaries of what this part reads and writes, and with the traits
  // of its operators that bear on NaNs. An argument that an earlier part has written is read with
  // its new values.
  Call as_call(size_t part) const;

  // For each of the call's inputs, whether the values that it had before the call go into the
  // written one. Empty if no part writes that.
  std::vector<bool> sources_of(size_t written) const;

 private:
  struct Part {
    uint32_t tensor;  // Indices of the call's inputs.
    std::vector<uint32_t> reads;
  };

  const Call& call_;
  std::vector<Part> parts_;
  std::vector<size_t> writers_;  // For each input, its part or SIZE_MAX.
  std::vector<const TensorValues*> before_;
  std::vector<const TensorValues*> after_;
};

inline bool is_kernel(const Call& call) { return call.op().has(kOperatorKernel); }

// Whether Inductor has generated the call, so that its fused operators tell where it comes from.
inline bool is_generated(const Call& call) { return call.origin().fusion.has_value(); }

// An `out` of generated code is a buffer that is being reused, whose old values mean nothing.
inline bool is_reused_buffer(const Call& call, const CallTensor& input) {
  return input.written && (input.parameter->flags & kParameterKeywordOnly) != 0 &&
         is_generated(call);
}

// The operators in that part of the call, or in all of it.
std::vector<const FusedOp*> fused_ops(const Call& call, std::optional<uint32_t> part);

// The origin under which totals count a call. If all the operators of a generated call are from one
// module, or from one line, that takes the place of the compiled function's. None for a call
// without fused operators, which counts under its own.
std::optional<Origin> counted_origin(const Origin& origin);

// The kFused flags of all the operators of the call, or of the part that it stands for.
uint64_t fused_flags(const Call& call);

}  // namespace torchtap::model
