// Where in a large tensor the elements lie that a call has read or written by index.
//
// A trace holds no indices, but it holds their summaries. The smallest and the largest index bound
// the elements, and fix them exactly for one row or for consecutive rows.
#pragma once

#include <cstdint>
#include <vector>

#include "core/model/call_tensors.h"

namespace torchtap::model {

struct TouchedMemory {
  Memory memory;
  bool exact = false;   // The call has touched every element of `memory`.
  uint64_t place = 0;   // A hash of the indices and of the dimensions that they index.
  bool masked = false;  // One of the indices is a mask.
};

// Whether it is the summary of the elements that a call indexes in its first argument.
inline bool is_indexed_part(const TensorValues& values) {
  return values.has(TensorValues::kPartial) && values.access != Access::kResult &&
         values.tensor == 0;
}

// `part` is such a summary.
TouchedMemory touched_memory(const Call& call, const std::vector<CallTensor>& inputs,
                             const TensorValues& part);

}  // namespace torchtap::model
