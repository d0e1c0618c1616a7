#include "core/questions/diff/comparer.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace torchtap::questions {
namespace {

struct Gap {
  double difference;
  double scale;  // What the relative tolerance applies to.
};

// For min, max, mean, root mean square and the weighted sum.
std::array<Gap, 5> gaps(const TensorValues& left, const TensorValues& right, bool ordered) {
  const auto root_of_count = [](const TensorValues& values) {
    return std::sqrt(std::max(1.0, static_cast<double>(values.finite())));
  };
  const auto rms = [&](const TensorValues& values) {
    return values.norm() / root_of_count(values);
  };
  const auto gap = [](double a, double b) { return a == b ? 0 : std::fabs(a - b); };
  const Summary& a = left.summary;
  const Summary& b = right.summary;
  const double bound = std::max(left.largest_magnitude(), right.largest_magnitude());
  const double size = std::max(rms(left), rms(right));
  // The weights are as good as random. So errors of size e in n elements move the weighted sum by
  // about e * sqrt(n / 12), and a new order moves it as errors of the elements' own size would.
  const double stored = 2 * kWeightedSumPrecision * std::fabs(a.weighted_sum);
  const double order = ordered ? std::max(0.0, gap(a.weighted_sum, b.weighted_sum) - stored) : 0;
  return {{{gap(a.min, b.min), bound},
           {gap(a.max, b.max), bound},
           {gap(left.mean(), right.mean()), size},
           {gap(rms(left), rms(right)), size},
           {order / root_of_count(left), size}}};
}

bool same_counts(const TensorValues& left, const TensorValues& right) {
  return left.count == right.count && left.summary.nans == right.summary.nans &&
         left.summary.positive_infs == right.summary.positive_infs &&
         left.summary.negative_infs == right.summary.negative_infs;
}

}  // namespace

double distance_between(const TensorValues& left, const TensorValues& right, bool ordered,
                        double absolute) {
  if (!same_counts(left, right)) return std::numeric_limits<double>::infinity();
  double largest = 0;
  for (const auto& [difference, scale] : gaps(left, right, ordered)) {
    if (difference > absolute && scale > 0) {
      largest = std::max(largest, (difference - absolute) / scale);
    }
  }
  return largest;
}

// The summary of a part says nothing about that of a whole tensor, which an older trace has.
bool Comparer::comparable(const DiffTensor& left, const DiffTensor& right) {
  return left.values.summarised() && right.values.summarised() &&
         left.values.checked() == right.values.checked();
}

bool Comparer::same(const DiffTensor& left, const DiffTensor& right) const {
  if (left.shape != right.shape || (!tolerance_ && left.dtype != right.dtype)) return false;
  if (!comparable(left, right)) return true;
  // The same rows, written to other places, leave another tensor. A mask and a list of numbers
  // can select the same place, which their hashes do not show.
  if (left.written && right.written && left.masked == right.masked && left.place != right.place) {
    return false;
  }
  const TensorValues& a = left.values;
  const TensorValues& b = right.values;
  if (a.summary.hash == b.summary.hash && left.dtype == right.dtype) return true;
  return tolerance_ && same_counts(a, b) &&
         std::ranges::all_of(gaps(a, b, ordered_), [&](const Gap& gap) {
           return gap.difference <= tolerance_->absolute + tolerance_->relative * gap.scale;
         });
}

bool Comparer::same_each(const std::vector<DiffTensor>& left,
                         const std::vector<DiffTensor>& right) const {
  return std::ranges::equal(left, right,
                            [this](const auto& a, const auto& b) { return same(a, b); });
}

bool Comparer::same_results(const DiffCall& left, const DiffCall& right) const {
  if (left.op != right.op || left.scalars != right.scalars || left.raised != right.raised) {
    return false;
  }
  if (left.event && left.outputs.size() != right.outputs.size()) {
    // One model also returns its hidden states, say.
    const bool left_has_fewer = left.outputs.size() < right.outputs.size();
    return std::ranges::all_of(
        (left_has_fewer ? left : right).outputs, [&](const DiffTensor& mine) {
          return std::ranges::any_of((left_has_fewer ? right : left).outputs,
                                     [&](const DiffTensor& theirs) { return same(mine, theirs); });
        });
  }
  return same_each(left.outputs, right.outputs);
}

double Comparer::distance(const DiffCall& left, const DiffCall& right) const {
  double largest = 0;
  for (size_t index = 0; index < std::min(left.outputs.size(), right.outputs.size()); ++index) {
    const TensorValues& a = left.outputs[index].values;
    const TensorValues& b = right.outputs[index].values;
    if (!comparable(left.outputs[index], right.outputs[index]) ||
        a.has(TensorValues::kUninitialised) || b.has(TensorValues::kUninitialised)) {
      continue;
    }
    largest = std::max(largest, distance_between(a, b, ordered_));
  }
  return largest;
}

}  // namespace torchtap::questions
