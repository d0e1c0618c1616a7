// These files have no fixed format, so each line is read by itself:
//   1. It is split into cells, at whichever separator comes first on that line.
//   2. A heading such as "Not supported" is noted in the rows below it.
//   3. A row with a heading such as `op`, and no operator, is a header and starts a table.
#include "core/catalog/sheet.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <utility>

#include "core/catalog/names.h"
#include "core/catalog/remarks.h"

namespace torchtap::catalog {
namespace {

constexpr std::string_view kNameHeadings =
    "op ops operator operators operation operations name names func function functions kernel "
    "kernels schema aten";

// The first `,`, `;`, tab or `|` sets the separator for the line. Separators inside quotes or a
// schema's parentheses do not count.
void split_cells(std::string_view line, bool has_comments, Row& row) {
  Strings& cells = row.cells = Strings(1);
  row.comment.clear();
  char separator = 0;
  char quote = 0;
  size_t depth = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    std::string& cell = cells.back();
    const bool after_space = at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t';
    if (quote != 0) {
      const bool doubled = c == quote && line.substr(at + 1).starts_with(quote);
      if (c != quote || doubled) {
        cell += c;
        at += doubled ? 1 : 0;
      } else {
        quote = 0;
      }
    } else if ((c == '"' || c == '\'') && trim(cell, " \t[{-*").empty()) {
      quote = c;
      cell.clear();
    } else if (has_comments && ((c == '#' && (after_space || cells.size() == 1 || cell.empty())) ||
                                (after_space && line.substr(at).starts_with("//")))) {
      row.comment = trim(line.substr(at), " \t#/");
      break;
    } else if (depth == 0 && (separator == 0 ? has_part(",;\t|", {&c, 1}) : c == separator)) {
      separator = c;
      cells.emplace_back();
    } else {
      if (c == '(') ++depth;
      if (c == ')' && depth > 0) --depth;
      cell += c;
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
}

std::optional<size_t> find_column(const Row& header, std::string_view headings,
                                  std::optional<size_t> except = std::nullopt) {
  for (size_t column = 0; column < header.cells.size(); ++column) {
    const std::string& heading = header.cells[column];
    if (column == except || has_part(heading, "::") || has_part(heading, ".")) continue;
    if (has_any(words_of(heading), headings)) return column;
  }
  return std::nullopt;
}

std::optional<size_t> find_name_column(const Row& row) {
  std::optional<size_t> support = find_column(row, kSupportHeadings);
  if (!support) support = find_column(row, kStatusHeadings);
  if (const auto name = find_column(row, kNameHeadings, support)) return name;
  if (const auto name = find_column(row, kNameHeadings)) return name;
  return find_column(row, "supported") == 0 ? std::optional<size_t>(0) : std::nullopt;
}

// What a heading says if it says nothing else: "Unsupported operators (12):" says no.
std::optional<bool> heading_mark(std::string_view text) {
  Strings words = words_of(text);
  std::erase_if(words, [](const std::string& word) {
    return has_word(kNameHeadings, word) || has_word("the list of currently still", word) ||
           std::isdigit(word[0]) != 0;
  });
  const Remark remark = read_remark(join(words, " "));
  return remark.terse ? std::nullopt : remark.supported;
}

class SheetReader {
 public:
  explicit SheetReader(const Catalog& catalog) : catalog_(catalog) {}

  void add_line(size_t number, std::string_view line) {
    line = trim(line, " ");
    const bool is_markdown = line.starts_with('|');
    Row row{number};
    const Denial inline_heading = take_label(number, line);
    split_cells(line, !is_markdown, row);
    const size_t columns = table().has_columns() ? table().header.cells.size() : 0;
    // `add,see #12,yes` has no comment.
    if (Row whole{number}; !row.comment.empty() && row.cells.size() < columns && line[0] != '#') {
      split_cells(line, false, whole);
      if (whole.cells.size() == columns) row = std::move(whole);
    }
    // Also a spreadsheet's empty rows, Markdown's `| --- |` rows and Excel's `sep=;` line.
    const bool is_blank = trim(join(row.cells, ""), " -:=[]{}").empty() || line.starts_with("sep=");
    if (is_blank && !row.comment.empty()) read_comment(row, line.find_first_not_of('#'));
    if (is_blank || row.cells == table().header.cells || read_heading(row, line)) return;

    if (columns > 0 && in_markdown_ && !is_markdown) tables_.emplace_back();
    in_markdown_ = is_markdown;
    if (read_header(row)) return;
    row.under = inline_heading.line != 0 ? inline_heading : section_;
    continued_ = line.ends_with(',') ? inline_heading : Denial();
    table().rows.push_back(std::move(row));
  }

  std::vector<Table> take() { return std::move(tables_); }

 private:
  Table& table() { return tables_.back(); }

  bool names_operator(const Row& row) const {
    return std::ranges::any_of(row.cells, [&](const std::string& cell) {
      const std::string name = strip_markup(cell);
      return is_known(catalog_, name.substr(0, name.find(' ')));
    });
  }

  // "Not supported: tanh, sin" holds for its own line, and for the next if it ends in a comma.
  Denial take_label(size_t number, std::string_view& line) const {
    const size_t colon = line.find(": ");
    if (colon == std::string_view::npos || line.starts_with('#') || line.starts_with("//")) {
      return continued_;
    }
    const std::string_view label = line.substr(0, colon);
    const std::optional<bool> mark = heading_mark(label);
    if (!mark) return continued_;
    line.remove_prefix(colon + 2);
    return *mark ? Denial() : Denial{number, std::string(label)};
  }

  // `level` counts the `#`s. More than one makes a Markdown heading, which has its own subheadings.
  void read_comment(const Row& row, size_t level) {
    const std::optional<bool> mark = heading_mark(row.comment);
    if (mark == false || (level > 1 && denies_support(row.comment))) {
      section_ = {row.line, row.comment, level > 1 && mark.has_value()};
      section_level_ = std::max<size_t>(level, 1);
    } else if (mark || (level > 1 && level <= section_level_) ||
               (section_level_ == 1 && level <= 1 && !is_known(catalog_, row.comment))) {
      section_ = {};
    }
  }

  bool read_heading(const Row& row, std::string_view line) {
    const std::string& text = row.cells[0];
    if (join(row.cells, "") != text || names_operator(row)) return false;
    const std::optional<bool> mark = heading_mark(text);
    const bool is_set_off = line.ends_with(':') || line.ends_with("**");
    if (!mark && !(is_set_off && denies_support(text))) return false;
    section_ = mark == true ? Denial() : Denial{row.line, text, mark.has_value()};
    section_level_ = 0;
    return true;
  }

  bool read_header(Row& row) {
    // `op, size` is a header, though `size` is an operator.
    if (!has_word(kNameHeadings, lower(row.cells[0])) && names_operator(row)) return false;
    const std::optional<size_t> column = find_name_column(row);
    if (!column) return false;
    if (std::ranges::any_of(table().rows,
                            [&](const Row& above) { return names_operator(above); })) {
      // Below operators, a row such as `my_kernel, yes` is more likely a misspelt name.
      const Strings words = words_of(row.cells[*column]);
      const auto is_heading = [](const auto& word) { return has_word(kNameHeadings, word); };
      const bool is_plain =
          std::ranges::all_of(words, is_heading) || heading_mark(row.cells[*column]).has_value();
      if (row.cells.size() < 2 || !is_plain) return false;
      tables_.emplace_back();
    }
    // Rows above a header are titles and are dropped, unless they could be misspelt names.
    std::erase_if(table().rows, [](const Row& title) { return !could_be_name(title.cell(0)); });
    if (denies_support(row.cells[*column])) {
      section_ = {row.line, row.cells[*column], heading_mark(row.cells[*column]).has_value()};
      section_level_ = 0;
    }
    table().name_column = column;
    table().header = std::move(row);
    return true;
  }

  const Catalog& catalog_;
  std::vector<Table> tables_ = std::vector<Table>(1);
  Denial section_;
  size_t section_level_ = 0;  // 0 for a heading without `#`, which only "Supported" ends.
  Denial continued_;
  bool in_markdown_ = false;
};

}  // namespace

std::optional<size_t> Table::column(std::string_view headings) const {
  return find_column(header, headings, name_column);
}

bool Table::has_columns() const {
  return std::ranges::count(header.cells, "") + 1 < std::ssize(header.cells);
}

size_t Table::name_index(const Row& row) const {
  if (name_column && has_columns()) return *name_column;
  size_t index = 0;
  while (row.cells[index].empty()) ++index;
  return index;
}

std::string Table::name(const Row& row) const {
  std::string input = strip_markup(row.cell(name_index(row)));
  const auto overload_column = column("overload");
  const std::string overload = overload_column ? row.cell(*overload_column) : "";
  if (!overload.empty() && !input.ends_with("." + overload)) input += "." + overload;
  return input;
}

std::vector<Table> read_tables(const Catalog& catalog, std::string_view text) {
  SheetReader reader(catalog);
  size_t number = 0;
  for (const std::string_view line : split(text, '\n')) reader.add_line(++number, line);
  return reader.take();
}

std::string_view strip_bullet(std::string_view cell) {
  if (cell.starts_with("-[")) return cell.substr(1);
  const size_t digits = std::min(cell.find_first_not_of("0123456789"), cell.size());
  for (const std::string_view bullet : {"- ", "* ", "+ ", "• ", ". ", ") "}) {
    const bool follows_number = one_of(bullet, {". ", ") "});
    if (follows_number == (digits > 0) && cell.substr(digits).starts_with(bullet)) {
      return trim(cell.substr(digits + bullet.size()));
    }
  }
  return cell;
}

std::string strip_markup(std::string_view cell) {
  return std::string(trim(strip_bullet(cell), " \t[]{}`"));
}

bool is_known(const Catalog& catalog, std::string_view name) {
  return !look_up(catalog, parse_name(catalog, name)).empty();
}

bool is_name_character(char c) {
  return std::isalnum(static_cast<uint8_t>(c)) != 0 || c == '_' || c == '.' || c == ':';
}

bool could_be_name(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<uint8_t>(text[0])) == 0 &&
         std::ranges::all_of(text, is_name_character);
}

}  // namespace torchtap::catalog
