#pragma once

#include <algorithm>
#include <limits>

#include "format/summary.h"
#include "scan/hash.h"

namespace torchtap::scan {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A summary being accumulated. Until it has seen a finite value, its min is above its max. Its
// weighted sum is that of the offset weights: see hash.h.
struct Totals : Summary {
  Totals() : Summary{.min = kInfinity, .max = -kInfinity} {}

  void add_finite(double value, double offset_weight) {
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value;
    sum_of_squares += value * value;
    weighted_sum += value * offset_weight;
  }

  void merge(const Totals& other) {
    hash += other.hash;
    nans += other.nans;
    positive_infs += other.positive_infs;
    negative_infs += other.negative_infs;
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    sum += other.sum;
    sum_of_squares += other.sum_of_squares;
    weighted_sum += other.weighted_sum;
  }

  Summary finish() const {
    Summary summary = *this;
    // Which of two equal zeros wins depends on the order of the scan, so neither keeps its sign.
    if (min > max || min == 0) summary.min = 0;
    if (min > max || max == 0) summary.max = 0;
    summary.weighted_sum = (weighted_sum - kWeightOffset * sum) * kWeightScale;
    return summary;
  }
};

}  // namespace torchtap::scan
