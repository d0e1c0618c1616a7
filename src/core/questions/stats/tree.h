// Totals as a tree, in which a row includes the rows below it.
#pragma once

#include <vector>

#include "core/questions/stats/table.h"

namespace torchtap::questions {

// Both return each row before its children, and siblings with the most self time first.

// Modules under their parents. Models of the same class share a tree.
std::vector<StatsRow> module_tree(const std::vector<StatsRow>& modules);

// The lines of libraries under the user's lines that led to them.
std::vector<StatsRow> line_tree(const std::vector<StatsRow>& lines);

}  // namespace torchtap::questions
