// `diff --match values`: compares two implementations of one model, which share no calls.
//
// It goes by what the runs compute, and never by how:
//
//   1. value_graph.h   Each tensor that a run computes or takes in is a *value*, with edges to the
//                      values that it is computed from.
//   2. contents.h      A replay gives each value's elements. A second replay, in which every result
//                      is rounded otherwise, shows how much rounding can change each value.
//   3. matching.h      A value matches one of the other run if they are equal within that much, in
//                      some layout, or if it is a part of the other (alignment.h).
//   4. verdict.h       Values without a match are normal, as long as later ones match again. The
//                      runs differ if such values lead to an output.
//   5. region.h        The region is where they begin.
//
// Without stored data there is no replay, and whole tensors are matched by their summaries.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/model/listing.h"
#include "core/questions/answer.h"
#include "format/executor.h"

namespace torchtap::questions::match {

struct RunChoice {
  std::string path;
  std::optional<int64_t> rank;  // By default the lowest.
  Selection selection;          // Only the results of these calls are compared.
};

struct Request {
  std::array<RunChoice, 2> runs;
  const ExecutorTable* executor = nullptr;  // If it is null, summaries are compared.
  // If either is given, they replace the tolerance that follows from the dtypes.
  std::optional<double> rtol{};
  std::optional<double> atol{};
};

// Throws TraceError if it cannot tell.
std::string match_answer(const Request& request, Progress& progress);

}  // namespace torchtap::questions::match
