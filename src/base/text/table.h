// Lays out rows of text in aligned columns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/layers.h"

namespace torchtap::base {

struct TableStyle {
  std::vector<size_t> right_aligned;  // Indices of columns. The others are aligned left.
  // A longer cell pushes the rest of its own row to the right, instead of widening every row.
  size_t max_column_width = SIZE_MAX;
  // Applied to each cell after it is measured, so that colour codes take no width.
  std::function<std::string(const std::string&)> paint;
};

// Returns one line for each row, with two spaces between columns and none at the end. Widths are
// counted in code points. Rows may differ in length. Cells are not escaped.
std::vector<std::string> format_table(const std::vector<std::vector<std::string>>& rows,
                                      const TableStyle& style = {});

}  // namespace torchtap::base
