// The answers of `why`, `nan` and `diff` as JSON. docs/json.md lists their fields.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/questions/diff/diff.h"
#include "core/questions/why/why.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

std::string why_report(const WhyTree& tree);

// With `all` it lists every source.
std::string nan_report(const std::string& path, bool all, Progress& progress);

// With `aligned` it lists the calls of both runs around the difference.
std::string diff_report(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                        bool aligned, Progress& progress);

}  // namespace torchtap::questions
