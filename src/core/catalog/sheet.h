// Splits a file that was written by hand or by a spreadsheet into tables of rows and cells.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/catalog/catalog.h"

namespace torchtap::catalog {

inline constexpr std::string_view kSupportHeadings =
    "supported support supports implemented done available works working ready ported";
inline constexpr std::string_view kStatusHeadings = "status state";
inline constexpr std::string_view kLabelHeadings =
    "label labels category class group annotation type";

// A heading such as "Not supported", with which a part of the file begins.
struct Denial {
  size_t line = 0;  // 0 for none.
  std::string text;
  bool certain = true;  // False if it could be only a comment, or has other words too.
};

struct Row {
  size_t line = 0;
  Strings cells;
  std::string comment;
  Denial under;

  std::string cell(size_t index) const { return index < cells.size() ? cells[index] : ""; }
};

struct Table {
  Row header;  // It has no cells if the table has no header.
  std::optional<size_t> name_column;
  std::vector<Row> rows;

  // The first column but the names' whose heading has one of the space-separated `headings`.
  std::optional<size_t> column(std::string_view headings) const;
  bool has_columns() const;
  size_t name_index(const Row& row) const;

  // The name, joined to its overload if that has a column of its own.
  std::string name(const Row& row) const;
};

// `text` is UTF-8 with '\n' between lines. Comments, titles and headings are no rows.
std::vector<Table> read_tables(const Catalog& catalog, std::string_view text);

// Strips a bullet or an item's number.
std::string_view strip_bullet(std::string_view cell);

// Also strips backticks, and the brackets of a list pasted from a program.
std::string strip_markup(std::string_view cell);

bool is_known(const Catalog& catalog, std::string_view name);
bool is_name_character(char c);
bool could_be_name(std::string_view text);

}  // namespace torchtap::catalog
