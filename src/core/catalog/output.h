// The three shapes that answers take: aligned tables, CSV and JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text/json_writer.h"
#include "core/catalog/text.h"

namespace torchtap::catalog {

// With `colour`, words that mean trouble are red or yellow, and headings bold.
std::string paint_heading(std::string_view text, bool colour);
std::string paint_verdict(std::string_view word, bool colour);

// The first row holds the headings. Columns of numbers are aligned right.
std::string render_table(const std::vector<Strings>& rows, bool colour);

// One line. A cell that a spreadsheet would take for a formula gets an apostrophe in front.
std::string csv_row(const Strings& cells);

void write_strings(JsonWriter& json, const Strings& texts);

// Empty text is null.
void write_optional(JsonWriter& json, std::string_view text);

// One line that holds an object, whose members `write` gives.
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
