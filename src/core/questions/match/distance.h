// How far apart two tensors are. The *error* of an element is relative to its own size plus the
// typical size in its tensor, so that neither zeros nor a few huge elements decide. It is at
// most 2. The error of a tensor is the root mean square of its elements'.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace torchtap::questions::match {

struct Metric {
  double typical = 0;
  double atol = 0;

  double operator()(double left, double right) const {
    if (left == right || (std::isnan(left) && std::isnan(right))) return 0;
    const double distance = std::abs(left - right);
    if (!std::isfinite(distance)) return 2;
    return std::max(distance - atol, 0.0) / ((std::abs(left) + std::abs(right)) / 2 + typical);
  }
};

class RootMeanSquare {
 public:
  void add(double term) {
    squares_ += term * term;
    ++count_;
  }
  double value() const {
    return count_ == 0 ? 0 : std::sqrt(squares_ / static_cast<double>(count_));
  }
  double squares() const { return squares_; }

 private:
  double squares_ = 0;
  size_t count_ = 0;
};

}  // namespace torchtap::questions::match
