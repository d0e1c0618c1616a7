#include "base/text/table.h"

#include <algorithm>

namespace torchtap::base {
namespace {

size_t count_code_points(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::vector<std::string> format_table(const std::vector<std::vector<std::string>>& rows,
                                      const TableStyle& style) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      const size_t width = std::min(count_code_points(row[column]), style.max_column_width);
      widths[column] = std::max(widths[column], width);
    }
  }

  std::vector<std::string> lines;
  lines.reserve(rows.size());
  for (const auto& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string& cell = row[column];
      const size_t padding = widths[column] - std::min(widths[column], count_code_points(cell));
      const size_t before = std::ranges::count(style.right_aligned, column) > 0 ? padding : 0;
      line.append(before, ' ').append(style.paint ? style.paint(cell) : cell);
      line.append(padding - before + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

}  // namespace torchtap::base
