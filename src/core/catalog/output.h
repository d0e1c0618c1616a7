// Helpers for the catalog's output formats: text for a terminal, CSV and JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text/json_writer.h"
#include "base/text/strings.h"

namespace torchtap::catalog {

// With `colour`, headings are bold, and verdicts that mean trouble are red or yellow.
std::string paint_heading(std::string_view text, bool colour);
std::string paint_verdict(std::string_view word, bool colour);

// An indented line with a field's name, then `value` starting at kFieldValueColumn.
inline constexpr size_t kFieldValueColumn = 17;
std::string field_line(std::string_view name, std::string_view value);

// The first row holds the headings. Columns of numbers are aligned right.
std::string render_table(const std::vector<Strings>& rows, bool colour);

// One line of CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
std::string csv_row(const Strings& cells);

// Writes null for empty text.
void write_optional(JsonWriter& json, std::string_view text);

// One line with a JSON object, whose members are written by `write`.
template <typename Write>
std::string json_line(const Write& write) {
  std::string out;
  JsonWriter json(out);
  json.open('{');
  write(json);
  json.close('}');
  return out + '\n';
}

}  // namespace torchtap::catalog
