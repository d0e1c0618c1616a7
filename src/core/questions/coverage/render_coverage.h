// The output formats of `torchtap coverage`.
#pragma once

#include <string>

#include "core/questions/coverage/coverage.h"

namespace torchtap::questions::coverage {

std::string coverage_text(Coverage& coverage, bool colour);
std::string coverage_json(Coverage& coverage, bool with_signatures);

// JSON Lines: the first call of each distinct signature, with `calls` and `status`.
std::string coverage_signatures(Coverage& coverage);

}  // namespace torchtap::questions::coverage
