// Whether two tensors, or the results of two calls, count as the same.
#pragma once

#include <optional>

#include "core/questions/diff/diff_call.h"

namespace torchtap::questions {

// The largest difference between two summaries, less `absolute`, relative to their size. `ordered`
// says whether to compare their weighted sums.
double distance_between(const TensorValues& left, const TensorValues& right, bool ordered,
                        double absolute = 0);

class Comparer {
 public:
  // `ordered` says that both traces have weighted sums.
  Comparer(std::optional<Tolerance> tolerance, bool ordered)
      : tolerance_(tolerance), ordered_(ordered) {}

  bool exact() const { return !tolerance_; }

  // Whether their values can be compared. If not, same() goes by shape and dtype.
  static bool comparable(const DiffTensor& left, const DiffTensor& right);
  bool same(const DiffTensor& left, const DiffTensor& right) const;
  bool same_each(const std::vector<DiffTensor>& left, const std::vector<DiffTensor>& right) const;
  bool same_results(const DiffCall& left, const DiffCall& right) const;

  // The largest difference between the summaries of their results, relative to their size.
  double distance(const DiffCall& left, const DiffCall& right) const;

 private:
  std::optional<Tolerance> tolerance_;
  bool ordered_;
};

}  // namespace torchtap::questions
