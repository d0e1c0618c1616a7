// Which contents of one run match which of the other.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/questions/match/alignment.h"
#include "core/questions/match/contents.h"

namespace torchtap::questions::match {

inline constexpr size_t kA = 0;
inline constexpr size_t kB = 1;

struct Link {
  std::array<uint32_t, 2> contents{};  // By run.
  size_t smaller = kB;                 // The run whose content the alignment places in the other's.
  Alignment alignment;
  double error = 0;
  double tolerance = 0;
  // Chance could not explain it, as it could for a constant, or a number in bfloat16.
  bool is_telling = false;
};

class Matching {
 public:
  Matching(const std::array<MatchedRun, 2>& runs, const Request& request, Progress& progress);

  bool by_summaries() const { return by_summaries_; }
  const std::vector<Link>& links() const { return links_; }
  const std::vector<uint32_t>& links_of(size_t side, uint32_t content) const {
    return states_[side][content].links;
  }
  // The share of a content's elements that have a match, and whether one of them has.
  double coverage(size_t side, uint32_t content) const { return states_[side][content].coverage; }
  bool is_covered(size_t side, uint32_t content, int64_t position) const;

  // For one content of each run.
  double tolerance(const std::array<uint32_t, 2>& contents) const;
  Metric metric(const Content& smaller) const {
    return {smaller.typical, request_.atol.value_or(0)};
  }
  double summary_error(const std::array<uint32_t, 2>& contents) const;
  // Whether rounding leaves so little of the content that no comparison can decide.
  bool is_drowned(size_t side, uint32_t content) const;

 private:
  struct State {
    Searchable searchable;
    std::vector<uint32_t> links;
    std::vector<bool> covered;  // Only while it is partly covered.
    double coverage = 0;
  };

  const RunValue& value_of(size_t side, uint32_t content) const;
  void link_identical();
  bool try_link(size_t side, uint32_t small, uint32_t large);
  void add_link(Link link);
  void find_equals(size_t side, uint32_t content);
  void find_containers(size_t side, uint32_t content);

  const std::array<MatchedRun, 2>& runs_;
  const Request& request_;
  bool by_summaries_;
  std::array<std::vector<State>, 2> states_;
  std::array<std::vector<uint32_t>, 2> by_count_;  // The contents that can be searched.
  std::vector<Link> links_;
};

}  // namespace torchtap::questions::match
