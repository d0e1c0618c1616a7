// Whether torch's decomposition of a missing operator would run on the backend.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/questions/coverage/coverage.h"

namespace torchtap::questions::coverage {

// For each missing operator that has a decomposition, its most common signatures as JSON calls.
std::vector<Strings> calls_to_decompose(Coverage& coverage);

// For each of those operators, the ones in its decomposition that the backend lacks, if known.
void set_decompositions(Coverage& coverage, const std::vector<std::optional<Strings>>& lacking);

// The same from the stand-in, with a path for each of those calls.
void set_decompositions(Coverage& coverage, const std::vector<Path>& paths);

// "covers", "insufficient", "untried" or "none".
std::string_view decomposition_of(const RequiredOp& required);

}  // namespace torchtap::questions::coverage
