#include "core/questions/diff/value_pool.h"

#include <cmath>

namespace torchtap::questions {

void ValuePool::add(const TensorValues& values) {
  if (hashes_.insert(mix(values.summary.hash, values.count)).second && !std::isnan(values.norm())) {
    by_count_[values.count].emplace(values.norm(), values.summary);
  }
}

std::optional<double> ValuePool::find(const TensorValues& values, const Slack& slack) const {
  if (hashes_.contains(mix(values.summary.hash, values.count))) return 0;
  const auto same_count = by_count_.find(values.count);
  if (same_count == by_count_.end()) return std::nullopt;
  const double norm = values.norm();
  const double reach =
      2 * slack.relative * norm + slack.absolute * std::sqrt(static_cast<double>(values.count));
  std::optional<double> nearest;
  TensorValues other = values;
  for (auto next = same_count->second.lower_bound(norm - reach);
       next != same_count->second.end() && next->first <= norm + reach; ++next) {
    other.summary = next->second;
    const double distance = distance_between(values, other, slack.ordered, slack.absolute);
    if (distance <= nearest.value_or(slack.relative)) nearest = distance;
  }
  return nearest;
}

}  // namespace torchtap::questions
