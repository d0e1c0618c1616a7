#include "core/catalog/output.h"

namespace torchtap::catalog {
namespace {

// A longer cell pushes the rest of its row aside, rather than widening every row.
constexpr size_t kWidestColumn = 56;

std::string paint(std::string_view code, std::string_view text) {
  return concat({"\x1b[", code, "m", text, "\x1b[0m"});
}

bool is_number(std::string_view cell) {
  return cell.find_first_not_of("0123456789,") == std::string_view::npos;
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

std::string format_table(const std::vector<Strings>& rows, bool colour) {
  const size_t columns = rows.at(0).size();
  std::vector<size_t> widths(columns);
  std::vector<bool> numeric(columns, rows.size() > 1);
  for (const Strings& row : rows) {
    for (size_t column = 0; column < columns; ++column) {
      widths[column] = std::max(widths[column], std::min(row.at(column).size(), kWidestColumn));
      if (&row != rows.data() && !is_number(row[column])) numeric[column] = false;
    }
  }

  std::string out;
  for (const Strings& row : rows) {
    const bool is_heading = &row == rows.data();
    std::string line;
    for (size_t column = 0; column < columns; ++column) {
      const std::string& cell = row[column];
      const std::string padding(widths[column] - std::min(widths[column], cell.size()), ' ');
      const std::string shown = paint_verdict(cell, colour && !is_heading);
      line += numeric[column] ? concat({padding, shown, "  "}) : concat({shown, padding, "  "});
    }
    line.erase(line.find_last_not_of(' ') + 1);
    out += paint_heading(line, colour && is_heading) + '\n';
  }
  return out;
}

std::string csv_row(const Strings& cells) {
  Strings written;
  written.reserve(cells.size());
  for (const std::string& cell : cells) {
    std::string text = trim(cell, " ").find_first_of("=+-@\t\r") == 0 ? "'" : "";
    for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
    // Where a semicolon separates cells, it would start a new one.
    const bool needs_quotes = cell.find_first_of(",;\"\t\r\n") != std::string::npos;
    written.push_back(needs_quotes ? concat({"\"", text, "\""}) : text);
  }
  return join(written, ",") + '\n';
}

void write_strings(JsonWriter& json, const Strings& texts) {
  json.open('[');
  for (const std::string& text : texts) json.string(text);
  json.close(']');
}

void write_optional(JsonWriter& json, std::string_view text) {
  text.empty() ? json.null() : json.string(text);
}

}  // namespace torchtap::catalog
