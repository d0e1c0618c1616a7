#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/layers.h"

namespace torchtap::format {

// What a trace keeps of a tensor's values. docs/summaries.md defines each field.
struct Summary {
  uint64_t hash = 0;
  uint64_t nans = 0;
  uint64_t positive_infs = 0;
  uint64_t negative_infs = 0;
  // Of the finite elements only, and 0 if there are none.
  double min = 0;
  double max = 0;
  double sum = 0;
  double sum_of_squares = 0;
  // Each finite element times a weight that depends on its position. Unlike the other sums it
  // changes with the order of the elements. 0 in a trace without kRecordedOrder.
  double weighted_sum = 0;
};

// A trace stores the leading bits of a weighted sum, which give it the precision of a float32.
inline constexpr unsigned kWeightedSumDroppedBits = 28;
inline constexpr double kWeightedSumPrecision = 0x1p-24;

// The words of a summary that a note of deferred summaries holds: all but the weighted sum.
inline constexpr size_t kDeferredWords = 8;
using SummaryWords = std::array<uint64_t, kDeferredWords + 1>;

}  // namespace torchtap::format
