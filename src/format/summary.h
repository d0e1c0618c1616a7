#pragma once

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
};

}  // namespace torchtap::format
