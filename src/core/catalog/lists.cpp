// Lists have no fixed format, so they are read in three steps:
//   1. Each line is split into cells, at whichever separator comes first on that line.
//   2. Until the first known operator appears, a row with a heading such as `op` is the header.
//   3. A header with several columns says which hold the name, overload, label and support status.
//      Without one, every cell of a list that could be a name is taken as a name.
#include "core/catalog/lists.h"

#include <cctype>
#include <iterator>
#include <optional>
#include <utility>

#include "core/catalog/error.h"

namespace torchtap::catalog {
namespace {

// Each suggestion of a nearest name costs a pass over the catalog.
constexpr size_t kMaxSuggestions = 500;

constexpr std::string_view kNameHeadings =
    "op ops operator operators operation operations name names func function functions kernel "
    "kernels schema aten supported";
constexpr std::string_view kLabelHeadings = "label labels category class group annotation type";
constexpr std::string_view kSupportHeadings = "supported support implemented status";
constexpr std::string_view kUnsupportedWords = "no n false 0 none missing unsupported todo";

struct Row {
  size_t line = 0;
  Strings cells;

  std::string cell(size_t index) const { return index < cells.size() ? cells[index] : ""; }
};

// Splits a line into cells and drops its comment. The first `,`, `;`, tab or `|` sets the separator
// for the line. Separators inside quotes or a schema's parentheses do not count.
Strings split_cells(std::string_view line) {
  Strings cells(1);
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
    } else if ((c == '#' && (after_space || cells.size() == 1 || cell.empty())) ||
               (after_space && line.substr(at).starts_with("//"))) {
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
  return cells;
}

// Strips a bullet, backticks, and the brackets of a list pasted from a program.
std::string strip_markup(std::string_view cell) {
  if (cell.starts_with("- ") || cell.starts_with("* ")) cell.remove_prefix(2);
  return std::string(trim(cell, " \t[]{}`"));
}

bool is_known(const Catalog& catalog, std::string_view cell) {
  return !look_up(catalog, parse_name(catalog, strip_markup(cell))).empty();
}

bool could_be_name(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<uint8_t>(text[0])) == 0 &&
         std::all_of(text.begin(), text.end(), [](char c) {
           return std::isalnum(static_cast<uint8_t>(c)) != 0 || c == '_' || c == '.' || c == ':';
         });
}

// The first column whose heading contains one of the space-separated words in `headings`.
std::optional<size_t> find_column(const Row& header, std::string_view headings,
                                  std::optional<size_t> except = std::nullopt) {
  for (size_t column = 0; column < header.cells.size(); ++column) {
    std::string heading = lower(trim(header.cells[column], ":"));
    if (column == except || has_part(heading, "::") || has_part(heading, ".")) continue;
    std::replace(heading.begin(), heading.end(), '_', ' ');
    for (const std::string_view word : split(heading, ' ')) {
      if (has_word(headings, word)) return column;
    }
  }
  return std::nullopt;
}

// A file's data rows, and its header if it has one.
struct Sheet {
  std::vector<Row> rows;
  Row header;
  std::optional<size_t> name_column;

  Sheet(const Catalog& catalog, std::string_view text) {
    bool in_data = false;
    size_t number = 0;
    for (const std::string_view line : split(text, '\n')) {
      Row row{++number, split_cells(trim(line, " "))};
      // Skip a spreadsheet's empty rows, Markdown's `| --- |` rows and Excel's `sep=;` line.
      if (trim(join(row.cells, ""), " -:=[]{}").empty() || line.starts_with("sep=")) continue;
      if (!header.cells.empty() && row.cells == header.cells) continue;
      // `op, size` is a header, though `size` is an operator.
      in_data = in_data || (!has_word(kNameHeadings, lower(row.cells[0])) &&
                            std::any_of(row.cells.begin(), row.cells.end(),
                                        [&](const auto& cell) { return is_known(catalog, cell); }));
      if (const auto column = in_data ? std::nullopt : find_heading(row)) {
        // Rows above a header are titles and are dropped, unless they could be misspelt names.
        std::erase_if(rows, [](const Row& title) { return !could_be_name(title.cell(0)); });
        name_column = column;
        header = std::move(row);
      } else {
        rows.push_back(std::move(row));
      }
    }
  }

  static std::optional<size_t> find_heading(const Row& row) {
    const auto support = find_column(row, kSupportHeadings);
    const auto name = find_column(row, kNameHeadings, support);
    return name ? name : find_column(row, kNameHeadings);
  }

  std::optional<size_t> column(std::string_view headings) const {
    return find_column(header, headings, name_column);
  }

  bool has_columns() const {
    return std::count(header.cells.begin(), header.cells.end(), "") + 1 < std::ssize(header.cells);
  }

  size_t name_index(const Row& row) const {
    if (name_column && has_columns()) return *name_column;
    size_t index = 0;
    while (row.cells[index].empty()) ++index;
    return index;
  }

  // The name, joined to its overload if that has a column of its own.
  std::string name(const Row& row) const {
    std::string input = strip_markup(row.cell(name_index(row)));
    const auto overload_column = column("overload");
    const std::string overload = overload_column ? row.cell(*overload_column) : "";
    if (!overload.empty() && !input.ends_with("." + overload)) input += "." + overload;
    return input;
  }
};

// One cell can hold several names, or a name and a remark.
void add_cell(const Catalog& catalog, size_t line, const std::string& cell,
              std::vector<ListItem>& items) {
  const Views words = split(cell, ' ');
  if (words.size() < 2 || has_part(words[0], "(") || !is_known(catalog, words[0])) {
    items.push_back({line, cell, {}});
    return;
  }
  const bool all_names = std::all_of(words.begin(), words.end(), [&](std::string_view word) {
    return word.empty() || is_known(catalog, word) || has_part(word, "::");
  });
  for (const std::string_view word : words) {
    if (!word.empty()) items.push_back({line, std::string(word), {}});
    if (!all_names) break;
  }
}

std::vector<ListItem> read_label_items(const Catalog& catalog, std::string_view text) {
  const Sheet sheet(catalog, text);
  const std::optional<size_t> label_column = sheet.column(kLabelHeadings);
  std::vector<ListItem> items;
  for (const Row& row : sheet.rows) {
    ListItem item{row.line, sheet.name(row),
                  row.cell(label_column.value_or(sheet.name_index(row) + 1))};
    // The label can also share the name's cell: `add pointwise` or `add: pointwise`.
    if (const size_t space = item.input.find(' ');
        item.label.empty() && space != std::string::npos && !has_part(item.input, "(")) {
      item.label = trim(std::string_view(item.input).substr(space), " :=");
      item.input = std::string(trim(std::string_view(item.input).substr(0, space), ":"));
    }
    items.push_back(std::move(item));
  }
  return items;
}

}  // namespace

std::vector<ListItem> read_list_items(const Catalog& catalog, std::string_view text) {
  const Sheet sheet(catalog, text);
  const std::optional<size_t> support = sheet.column(kSupportHeadings);
  std::vector<ListItem> items;
  for (const Row& row : sheet.rows) {
    if (support && has_word(kUnsupportedWords, lower(row.cell(*support)))) continue;
    add_cell(catalog, row.line, sheet.name(row), items);
    if (sheet.has_columns()) continue;
    for (size_t index = sheet.name_index(row) + 1; index < row.cells.size(); ++index) {
      const std::string cell = strip_markup(row.cells[index]);
      if (could_be_name(cell)) items.push_back({row.line, cell, {}});
    }
  }
  return items;
}

Strings describe_unknown(const Catalog& catalog, std::string_view source,
                         const std::vector<ListItem>& names) {
  Strings warnings;
  for (const ListItem& unknown : names) {
    std::string warning =
        concat({source, " line ", std::to_string(unknown.line), ": torch ", catalog.torch_version(),
                " has no operator ", quoted(unknown.input)});
    if (warnings.size() < kMaxSuggestions) {
      warning += "; the nearest is " + nearest_name(catalog, parse_name(catalog, unknown.input));
    }
    warnings.push_back(std::move(warning));
  }
  return warnings;
}

OpList::OpList(const Catalog& catalog, std::string source, const std::vector<ListItem>& items,
               bool exact)
    : source_(std::move(source)) {
  std::vector<OpName> names;
  std::set<std::string> with_overloads;
  bool usable = false;
  for (const ListItem& item : items) {
    const OpName& name = names.emplace_back(parse_name(catalog, item.input));
    const bool known = !look_up(catalog, name).empty();
    if (!known) unknown_.push_back(item);
    if (known && !name.overload.empty()) with_overloads.insert(name.name);
    usable = usable || known || (!name.name.starts_with("aten::") && could_be_name(item.input));
  }
  if (!usable) {
    const std::string cause = items.empty() ? source_ + " names no operator"
                                            : describe_unknown(catalog, source_, {unknown_[0]})[0] +
                                                  ", and no other entry is an operator either";
    throw CatalogError(cause + "; list one operator per line, such as aten::add.Tensor");
  }
  for (OpName& name : names) {
    const bool default_only = exact || with_overloads.contains(name.name);
    if (name.overload.empty() && default_only && catalog.find(name.name) != nullptr) {
      name.overload = "default";
    }
    names_.insert(name.text());
  }
}

bool OpList::has(std::string_view name, std::string_view overload) const {
  return names_.contains(std::string(name)) || names_.contains(concat({name, ".", overload}));
}

Labels::Labels(const Catalog& catalog, std::string_view source, std::string_view text) {
  std::vector<ListItem> unknown;
  for (ListItem& item : read_label_items(catalog, text)) {
    const OpName name = parse_name(catalog, item.input);
    const std::string location = concat({source, " line ", std::to_string(item.line), ": "});
    item.label = printable(item.label);
    if (look_up(catalog, name).empty()) {
      unknown.push_back(item);
    } else if (item.label.empty()) {
      warnings_.push_back(
          concat({location, quoted(item.input), " has no label; write `name, label`"}));
    } else {
      ListItem& slot = items_[name.text()];
      if (slot.line != 0 && slot.label != item.label) {
        warnings_.push_back(concat({location, quoted(item.label), " replaces the label ",
                                    quoted(slot.label), " of ", name.text(), " from line ",
                                    std::to_string(slot.line), "; remove one"}));
      }
      slot = std::move(item);
    }
  }
  std::ranges::move(describe_unknown(catalog, source, unknown), std::back_inserter(warnings_));
  if (items_.empty()) {
    throw CatalogError(
        concat({source, " labels no operator", warnings_.empty() ? "" : " (" + warnings_[0] + ")",
                "; write rows of `name, label`"}));
  }
}

std::string_view Labels::of(const Op& op) const {
  auto found = items_.find(concat({op.name, ".", op.schema.overload}));
  if (found == items_.end()) found = items_.find(op.name);
  return found != items_.end() ? std::string_view(found->second.label) : std::string_view();
}

}  // namespace torchtap::catalog
