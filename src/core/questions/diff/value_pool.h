// The values of one step of the eager run, among which those of a compiled run are looked up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/questions/diff/comparer.h"

namespace torchtap::questions {

// How far two values may be apart, as Comparer::distance() measures it, and still match.
struct Slack {
  double relative = 0;
  double absolute = 0;
  bool ordered = true;  // Whether the elements must be in the same order.
};

class ValuePool {
 public:
  void add(const TensorValues& values);
  bool has_count(uint64_t count) const { return by_count_.contains(count); }

  // The distance to the nearest value that matches. Shapes do not matter, since a kernel's buffers
  // have their own.
  std::optional<double> find(const TensorValues& values, const Slack& slack) const;

 private:
  std::unordered_set<uint64_t> hashes_;
  std::unordered_map<uint64_t, std::multimap<double, Summary>> by_count_;  // And then by norm.
};

}  // namespace torchtap::questions
