// The fewest kernels with which a backend would run a program, and the order to write them in.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/layers.h"
#include "base/text/strings.h"

namespace torchtap::questions::coverage {

// A kernel for any one of these operators closes a gap: the operator that the backend lacks, which
// comes first, or an explicit composite that calls it.
using Need = Strings;

// Counts the program's calls by the needs that block them.
using BlockedCalls = std::map<std::vector<Need>, uint64_t>;

// For an operator with a decomposition, the operators in it that the backend lacks.
using Decompositions = std::map<std::string, Strings>;

struct PlanStep {
  std::string name;
  bool by_decomposition = false;  // torch's decomposition does, with the earlier steps.
  uint64_t unblocks = 0;          // The calls that run once it and the earlier steps are done.
  Strings replaces;               // The gaps that it closes by never calling them.
};

std::vector<PlanStep> plan_kernels(const BlockedCalls& blocked,
                                   const Decompositions& decompositions);

}  // namespace torchtap::questions::coverage
