#include "core/catalog/output.h"

#include "base/text/table.h"

namespace torchtap::catalog {
namespace {

constexpr size_t kMaxColumnWidth = 56;

std::string paint(std::string_view code, std::string_view text) {
  return concat({"\x1b[", code, "m", text, "\x1b[0m"});
}

bool is_number(std::string_view cell) {
  return cell.find_first_not_of("0123456789,") == std::string_view::npos;
}

std::string csv_cell(std::string_view cell) {
  std::string text = trim(cell, " ").find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  // Spreadsheets in some locales split cells at semicolons, so those need quotes too.
  const bool needs_quotes = cell.find_first_of(",;\"\t\r\n") != std::string_view::npos;
  return needs_quotes ? concat({"\"", text, "\""}) : text;
}

}  // namespace

std::string paint_heading(std::string_view text, bool colour) {
  return colour ? paint("1", text) : std::string(text);
}

std::string paint_verdict(std::string_view word, bool colour) {
  if (colour && one_of(word, {"none", "missing"})) return paint("31", word);
  if (colour && one_of(word, {"fallback", "data_dependent"})) return paint("33", word);
  return colour && word == "unknown" ? paint("2", word) : std::string(word);
}

std::string field_line(std::string_view name, std::string_view value) {
  std::string out = concat({"  ", name});
  out.resize(std::max(out.size() + 1, kFieldValueColumn), ' ');
  return concat({out, value, "\n"});
}

std::string render_table(const std::vector<Strings>& rows, bool colour) {
  TableStyle style{.max_column_width = kMaxColumnWidth,
                   .paint = [=](const std::string& cell) { return paint_verdict(cell, colour); }};
  for (size_t column = 0; rows.size() > 1 && column < rows[0].size(); ++column) {
    const auto has_number = [&](const Strings& row) { return is_number(row.at(column)); };
    if (std::all_of(rows.begin() + 1, rows.end(), has_number))
      style.right_aligned.push_back(column);
  }
  Strings lines = format_table(rows, style);
  lines.at(0) = paint_heading(lines.at(0), colour);
  return join(lines, "\n") + '\n';
}

std::string csv_row(const Strings& cells) {
  return join(map_to_vector(cells, csv_cell), ",") + '\n';
}

void write_optional(JsonWriter& json, std::string_view text) {
  text.empty() ? json.null() : json.string(text);
}

}  // namespace torchtap::catalog
