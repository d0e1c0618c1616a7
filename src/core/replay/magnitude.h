#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/words.h"

namespace torchtap::replay {

// The size of a tensor's ordinary elements, against which the error of a small one is measured. For
// a normal distribution it is about the standard deviation. It is taken from the lower quartile,
// because zeros, outliers and the huge numbers of a mask can each make up half of a tensor.
template <typename Real>
double typical_magnitude(std::span<const Real> reals) {
  constexpr size_t kSamples = 512;
  std::vector<double> sizes;
  const auto take = [&](double value) {
    if (value != 0 && std::isfinite(value)) sizes.push_back(std::abs(value));
  };
  if (reals.size() > kSamples) {
    for (size_t index = 0; index < kSamples; ++index) take(reals[mix(index, 1) % reals.size()]);
  }
  // A sample of a sparse tensor has too few.
  if (sizes.size() < kSamples / 16) {
    sizes.clear();
    for (size_t index = 0; index < reals.size() && sizes.size() < kSamples; ++index) {
      take(reals[index]);
    }
  }
  if (sizes.empty()) return 0;
  const auto quartile = sizes.begin() + std::ssize(sizes) / 4;
  std::nth_element(sizes.begin(), quartile, sizes.end());
  return *quartile * (sizes.size() < 4 ? 1 : 3);
}

}  // namespace torchtap::replay
