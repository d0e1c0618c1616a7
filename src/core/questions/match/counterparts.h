// For a value that has no match, the value of the other run that it should have matched.
//
// The two are computed from the same matched values. They also have the same number of elements, or
// their shapes are related as those of some matched pair are. If they are *near*, which is much
// closer than unrelated tensors but beyond the tolerance, they are surely the same quantity.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "core/questions/match/flow.h"

namespace torchtap::questions::match {

struct Counterparts {
  std::array<ValueId, 2> values{};  // By run.
  size_t smaller = kB;
  Alignment alignment;
  double error = 0;
  double tolerance = 0;
  bool is_near = false;
  bool has_same_origins = false;
  // One is the other times a constant, which a port may make up for later.
  bool is_scaled = false;
};

class CounterpartSearch {
 public:
  CounterpartSearch(const std::array<MatchedRun, 2>& runs, const Matching& matching,
                    const std::array<std::vector<ValueState>, 2>& states);

  std::optional<Counterparts> find(size_t side, ValueId value) const;
  // Under the best alignment that is known for their shapes, if there is one.
  std::optional<Counterparts> compare(const std::array<ValueId, 2>& values) const;
  bool have_same_origins(size_t side, ValueId left, ValueId right) const {
    return origins_[side][left] == origins_[side][right];
  }

 private:
  // The groups of linked contents that a value is computed from, with no match in between. Sorted.
  // None if they are too many, as far behind a fault.
  using Origins = std::optional<std::vector<uint32_t>>;

  uint32_t group_of(size_t side, uint32_t content);
  void find_origins(size_t side);

  const std::array<MatchedRun, 2>& runs_;
  const Matching& matching_;
  const std::array<std::vector<ValueState>, 2>& states_;
  std::vector<uint32_t> parents_;  // A union-find over the contents of A, then those of B.
  std::array<std::vector<Origins>, 2> origins_;
  std::array<std::map<uint32_t, std::vector<ValueId>>, 2> candidates_;  // By each of their origins.
  std::map<std::array<uint64_t, 2>, std::vector<const Link*>> alignments_;  // By the two counts.
};

}  // namespace torchtap::questions::match
