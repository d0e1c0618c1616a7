// A table with a header says which columns hold the name, the support and the dtypes. Without one,
// each cell that could be a name is taken as a name, and any other as a remark on the name before.
#include "core/catalog/list_reader.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "core/catalog/dtypes.h"
#include "core/catalog/error.h"
#include "core/catalog/remarks.h"
#include "core/catalog/sheet.h"

namespace torchtap::catalog {
namespace {

using Doubt = Remark::Doubt;

constexpr std::string_view kNoteHeadings =
    "note notes comment comments remark remarks reason description since version date id";
constexpr std::string_view kDtypeHeadings =
    "dtype dtypes datatype datatypes types precision precisions";
constexpr std::string_view kHowToMark = "; write yes, no, or the dtypes that it supports";

struct ColumnRole {
  enum class Kind : uint8_t { kIgnored, kNote, kSupport, kDtypes, kOneDtype };

  Kind kind = Kind::kNote;
  bool inverted = false;  // Its heading is "unsupported" or the like.
  std::string_view dtype;
};

// An item while its marks are gathered.
struct MarkedItem : ListItem {
  std::optional<bool> mark;
};

bool is_numeral(std::string_view text) {
  return !text.empty() && trim(text, "0123456789.,").empty();
}

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

class ListReader {
 public:
  explicit ListReader(std::string_view source) : source_(source) {}

  ListItems take() { return std::move(list_); }

  void add_named(const NamedItem& item) {
    const auto& [line, name, remark, has_autograd] = item;
    MarkedItem entry{{.line = line, .input = name, .has_autograd = has_autograd}};
    apply_remark(entry, remark, true);
    add(std::move(entry), {});
  }

  void add_table(const Catalog& catalog, const Table& table) {
    cross_line_ = tick_line_ = unmarked_line_ = 0;
    has_counts_ = false;
    if (table.has_columns()) {
      const std::vector<ColumnRole> columns = classify(table);
      for (const Row& row : table.rows) add_row(catalog, table, columns, row);
    } else {
      // In `add, 12` and `mul, 1` the numbers are counts.
      has_counts_ = std::ranges::any_of(table.rows, [](const Row& row) {
        return std::ranges::any_of(row.cells, [](const std::string& cell) {
          return is_numeral(cell) && !read_remark(cell).supported;
        });
      });
      const auto has_bullet = [](std::string_view bullet) {
        return [=](const Row& row) { return row.cells[0].starts_with(bullet); };
      };
      const auto minus = std::ranges::find_if(table.rows, has_bullet("- "));
      if (minus != table.rows.end() && std::ranges::any_of(table.rows, has_bullet("+ "))) {
        fail(minus->line,
             concat({"beside lines that start with +, a - could be a bullet or a no", kHowToMark}));
      }
      for (const Row& row : table.rows) add_free_row(catalog, row);
    }
    if (cross_line_ != 0 && tick_line_ != 0) {
      fail(cross_line_, concat({"'x' could mean yes or no, since line ", std::to_string(tick_line_),
                                " has another mark for yes", kHowToMark}));
    }
    if (const size_t yes = std::max(cross_line_, tick_line_); yes != 0 && unmarked_line_ != 0) {
      fail(unmarked_line_, concat({"this operator has no mark, but that of line ",
                                   std::to_string(yes), " is marked as supported", kHowToMark}));
    }
  }

 private:
  std::string at(size_t line, std::string_view message) const {
    return concat({source_, " line ", std::to_string(line), ": ", message});
  }

  [[noreturn]] void fail(size_t line, std::string_view message) const {
    throw CatalogError(at(line, message));
  }

  void set_mark(MarkedItem& entry, bool supported, bool is_cross = false) {
    if (entry.mark == !supported) {
      fail(entry.line,
           concat({quoted(entry.input), " is marked both yes and no; keep one mark, in ",
                   "a column headed `supported`"}));
    }
    entry.mark = supported;
    size_t& first = is_cross ? cross_line_ : tick_line_;
    if (supported && first == 0) first = entry.line;
  }

  // Among the notes of a table, a yes or a terse mark says nothing about support.
  void apply_remark(MarkedItem& entry, std::string_view text, bool holds_marks) {
    if (has_counts_ && is_numeral(text)) return;
    const Remark remark = read_remark(text);
    if (remark.supported && (holds_marks || (!remark.terse && !*remark.supported && !entry.mark))) {
      set_mark(entry, *remark.supported, remark.is_cross);
    }
    entry.dtypes.insert(entry.dtypes.end(), remark.dtypes.begin(), remark.dtypes.end());
    if (remark.doubt == Doubt::kNone || entry.mark == false) return;
    if (remark.doubt == Doubt::kDenial && !entry.mark) {
      fail(entry.line, concat({"cannot tell from ", quoted(trim(text)), " whether ",
                               quoted(entry.input), " is supported", kHowToMark}));
    }
    warn_of_limit(entry, text);
  }

  void warn_of_limit(const MarkedItem& entry, std::string_view remark) {
    list_.warnings.push_back(
        at(entry.line, concat({quoted(entry.input), " counts as supported, ", "despite ",
                               quoted(trim(remark)), kHowToMark})));
  }

  void add(MarkedItem entry, const Row& row) {
    const Denial& heading = row.under;
    const Remark comment = read_remark(row.comment);
    if (!entry.mark && comment.supported == false && !comment.terse) {
      list_.warnings.push_back(
          at(entry.line,
             concat({quoted(entry.input), " counts as unsupported, ", "as its comment says"})));
      entry.mark = false;
    } else if (!entry.mark && heading.line != 0) {
      if (!heading.certain && std::exchange(warned_heading_, heading.line) != heading.line) {
        list_.warnings.push_back(
            at(heading.line, concat({"the operators below ", quoted(heading.text),
                                     " count as unsupported, up to the next ",
                                     "heading; reword it if they are not"})));
      }
      entry.mark = false;
    } else if (entry.mark != false && denies_support(row.comment)) {
      warn_of_limit(entry, row.comment);
    }
    entry.supported = entry.mark.value_or(true);
    list_.items.push_back(std::move(entry));
  }

  // The names in one cell, each with the marks and the remark that stand beside them.
  std::vector<MarkedItem> read_cell(const Catalog& catalog, size_t line, std::string_view cell) {
    cell = strip_bullet(cell);
    std::optional<bool> mark = take_symbol(cell);
    if (cell.starts_with("~~")) mark = false;
    const std::string_view text = skip(cell, " [{`*~");
    const auto length =
        static_cast<size_t>(std::ranges::find_if_not(text, is_name_character) - text.begin());
    std::string_view name = trim(text.substr(0, length), ":");
    std::string_view remark = skip(text.substr(length), " ]}`*~");
    if (const size_t colon = name.rfind(':');
        colon != 0 && colon != name.npos && name[colon - 1] != ':') {
      remark = text.substr(colon + 1);  // `tanh:no`
      name = name.substr(0, colon);
    }
    if (remark.starts_with('(') && has_part(text.substr(length), "](")) {  // A Markdown link.
      remark = remark.substr(std::min(remark.find(')'), remark.size() - 1) + 1);
    }

    Strings names{std::string(name)};
    const Views words = split(remark, ' ');
    const auto is_name = [&](std::string_view word) {
      return is_known(catalog, word) ||
             (has_part(word, "::") && dtype_named(words_of(word).back()).empty());
    };
    if (has_part(cell, ") ->") || (!is_known(catalog, name) && !has_part(name, "::") &&
                                   !read_remark(remark).is_understood())) {
      // A schema, whose default values are no remarks, or text that starts with no operator.
      names = {strip_markup(cell)};
      remark = {};
    } else if (2 * static_cast<size_t>(std::ranges::count_if(words, is_name)) >= words.size() &&
               !words.empty() && is_name(words[0])) {
      // `add mul relu`, perhaps with a remark on them all.
      while (!remark.empty() && !read_remark(remark).is_understood() &&
             could_be_name(remark.substr(0, remark.find(' ')))) {
        names.emplace_back(remark.substr(0, remark.find(' ')));
        remark = trim(remark.substr(names.back().size()));
      }
    }
    std::vector<MarkedItem> entries;
    for (std::string& input : names) {
      MarkedItem& entry = entries.emplace_back(MarkedItem{{line, std::move(input)}});
      if (mark) set_mark(entry, *mark);
      apply_remark(entry, remark, true);
    }
    return entries;
  }

  void add_free_row(const Catalog& catalog, const Row& row) {
    std::vector<MarkedItem> entries;
    Strings before;  // Marks that stand before the name.
    for (const std::string& cell : row.cells) {
      if (cell.empty()) continue;
      const std::string bare = strip_markup(cell);
      const Remark remark = read_remark(cell);
      std::string_view after_symbol = strip_bullet(cell);
      take_symbol(after_symbol);
      const std::string first_word = strip_markup(after_symbol.substr(0, after_symbol.find(' ')));
      const bool is_remark =
          !is_known(catalog, trim(first_word, ":*~")) &&
          (remark.is_understood() || is_numeral(bare) ||
           (!entries.empty() && (!could_be_name(bare) || remark.doubt != Doubt::kNone)));
      if (is_remark && entries.empty()) {
        before.push_back(cell);
      } else if (is_remark) {
        apply_remark(entries.back(), cell, true);
      } else {
        std::ranges::move(read_cell(catalog, row.line, cell), std::back_inserter(entries));
      }
    }
    // A line of only marks or dtypes is reported as a name that torch lacks.
    if (entries.empty()) entries.push_back({{row.line, join(std::exchange(before, {}), " ")}});
    // A mark at the start of a line is for all of it. In `tanh, cos (TODO)` it could be for either.
    std::string_view start = strip_bullet(row.cells[0]);
    const bool starts_marked = take_symbol(start).has_value() || start.starts_with("~~");
    const std::optional<bool> shared = starts_marked ? entries[0].mark : std::nullopt;
    const bool has_no =
        std::ranges::any_of(entries, [](auto& entry) { return entry.mark == false; });
    for (MarkedItem& entry : entries) {
      for (const std::string& cell : before) apply_remark(entry, cell, true);
      if (!entry.mark) entry.mark = shared;
      if (!entry.mark && has_no && is_known(catalog, entry.input)) {
        fail(row.line, concat({"cannot tell whether the no on this line is for ",
                               quoted(entry.input), " too; give each operator a line of its own"}));
      }
      // Below "op  missing", a yes means that the operator is missing.
      if (entry.mark == true && row.under.line != 0 && !has_part(row.cells[0], "[")) {
        fail(row.line, concat({quoted(entry.input), " is marked yes, but stands below ",
                               quoted(row.under.text), "; remove the mark or the heading"}));
      }
      if (!entry.mark && entry.dtypes.empty() && row.under.line == 0 && unmarked_line_ == 0 &&
          is_known(catalog, entry.input)) {
        unmarked_line_ = row.line;
      }
      add(std::move(entry), row);
    }
  }

  static ColumnRole by_heading(std::string_view heading) {
    using enum ColumnRole::Kind;
    const Strings words = words_of(heading);
    ColumnRole column{.inverted = denies_support(heading)};
    for (const std::string& word : words_of(heading, "_")) {
      if (column.dtype.empty()) column.dtype = dtype_named(word);
    }
    if (has_any(words, "overload")) {
      column.kind = kIgnored;
    } else if (has_any(words, kNoteHeadings)) {
      column.kind = kNote;
    } else if (has_any(words, kDtypeHeadings) || join(words, " ") == "data type") {
      column.kind = kDtypes;
    } else if (!column.dtype.empty() && words.size() <= 3 && !has_any(words, "name")) {
      column.kind = kOneDtype;
    } else if (column.inverted || has_any(words, kSupportHeadings)) {
      column.kind = kSupport;
    }
    return column;
  }

  std::vector<ColumnRole> classify(const Table& table) {
    using enum ColumnRole::Kind;
    const Strings& headings = table.header.cells;
    std::vector<ColumnRole> columns = map_to_vector<ColumnRole>(headings, by_heading);
    // In the CSV of `torchtap ops` no column is about this backend.
    if (contains(headings, "namespace") && contains(headings, "composite")) {
      for (ColumnRole& column : columns)
        column.kind = column.kind == kSupport ? kSupport : kIgnored;
    }
    columns[table.name_index(table.header)].kind = kIgnored;
    if (std::ranges::any_of(columns,
                            [](auto& c) { return c.kind == kSupport || c.kind == kOneDtype; })) {
      return columns;
    }
    if (const std::optional<size_t> status = table.column(kStatusHeadings)) {
      columns[*status].kind = kSupport;
      return columns;
    }
    for (size_t index = 0; index < columns.size(); ++index) {
      const Strings words = words_of(headings[index]);
      if (columns[index].kind != kNote) continue;
      if (!has_any(words, kNoteHeadings)) check_unnamed_column(table, index);
      // "Supported since" is all that says whether an operator is.
      if (has_any(words, kSupportHeadings) && has_any(words, "since version date")) {
        columns[index].kind = kSupport;
      }
    }
    return columns;
  }

  // A column of yes and no could be about support, as in `op, NPU`, or not, as in `op, in place`.
  void check_unnamed_column(const Table& table, size_t column) {
    size_t marks = 0;
    size_t others = 0;
    Strings values;
    const Row* first_no = nullptr;
    for (const Row& row : table.rows) {
      const std::string cell = row.cell(column);
      const std::optional<bool> mark = read_remark(cell).supported;
      if (!mark && is_numeral(cell)) return;
      if (!cell.empty()) ++(mark ? marks : others);
      if (mark != true && first_no == nullptr) first_no = &row;
      values.push_back(cell);
    }
    sort_unique(values);
    const std::string& heading = table.header.cells[column];
    if (marks == 0 && values.size() == 2 && !has_any(words_of(heading), kLabelHeadings)) {
      list_.warnings.push_back(
          at(table.header.line,
             concat({"the column ", quoted(heading), " is not read; if it says what is ",
                     "supported, head it `supported` and write yes or no"})));
    }
    if (marks == 0 || marks < others || first_no == nullptr) return;
    fail(first_no->line,
         concat({"cannot tell whether ", quoted(first_no->cell(column)), " in the column ",
                 quoted(heading), " means that ", quoted(table.name(*first_no)),
                 " is unsupported; head the column that says so `supported`, or this one `note`"}));
  }

  // A blank is a no.
  Remark read_support_cell(const Row& row, std::string_view heading, std::string_view cell) const {
    if (cell.empty()) return {.supported = false};
    Remark remark = read_remark(cell);
    if (!remark.is_understood()) {
      fail(row.line, concat({quoted(cell), " in the column ", quoted(heading),
                             " is neither yes nor no", kHowToMark}));
    }
    remark.supported = remark.supported.value_or(true);
    return remark;
  }

  void read_dtypes_cell(MarkedItem& entry, std::string_view heading, bool inverted,
                        std::string_view cell) {
    const Remark remark = read_remark(cell);
    const bool none = remark.supported == false || cell.empty();
    if (inverted ? none : one_of(lower(cell), {"all", "any", "*"})) return;
    if (inverted) {
      fail(entry.line,
           concat({"cannot read ", quoted(cell), " in the column ", quoted(heading),
                   "; list the dtypes that are supported, in a column headed `dtypes`"}));
    }
    if (cell.empty() && (entry.mark || !has_any(words_of(heading), kSupportHeadings))) return;
    if (none) {
      if (!remark.terse || !entry.mark) set_mark(entry, false);
    } else if (remark.dtypes.empty()) {
      fail(entry.line, concat({quoted(cell), " in the column ", quoted(heading),
                               " is not a list of dtypes; write names such as float32, or `all`"}));
    }
    entry.dtypes.insert(entry.dtypes.end(), remark.dtypes.begin(), remark.dtypes.end());
  }

  void add_row(const Catalog& catalog, const Table& table, const std::vector<ColumnRole>& columns,
               Row row) {
    using enum ColumnRole::Kind;
    // `add,float32,float16` under `op,dtypes`, or a note with a comma, has cells to spare.
    while (row.cells.size() > columns.size()) {
      const std::string spare = std::move(row.cells.back());
      row.cells.pop_back();
      if (!spare.empty()) row.cells.back() += ", " + spare;
    }
    const std::string name = row.cell(table.name_index(row));
    for (MarkedItem& entry :
         read_cell(catalog, row.line, table.column("overload") ? table.name(row) : name)) {
      // The columns of marks come first, so that the others know what they say.
      bool by_dtype = false;
      for (size_t index = 0; index < columns.size(); ++index) {
        const auto& [kind, inverted, dtype] = columns[index];
        if (kind != kSupport && kind != kOneDtype) continue;
        const Remark cell = read_support_cell(row, table.header.cells[index], row.cell(index));
        const bool supported = cell.supported != inverted;
        if (kind == kSupport) {
          set_mark(entry, supported, cell.is_cross);
          entry.dtypes.insert(entry.dtypes.end(), cell.dtypes.begin(), cell.dtypes.end());
        } else if (MarkedItem alone{{row.line}}; supported) {
          set_mark(alone, true, cell.is_cross);
          entry.dtypes.emplace_back(dtype);
        }
        by_dtype = by_dtype || kind == kOneDtype;
      }
      if (by_dtype && entry.mark != false) entry.mark = !entry.dtypes.empty();
      for (size_t index = 0; index < columns.size(); ++index) {
        const ColumnRole& column = columns[index];
        if (column.kind == kNote) apply_remark(entry, row.cell(index), false);
        if (column.kind != kDtypes) continue;
        if (entry.mark == false) {
          entry.dtypes = read_remark(row.cell(index)).dtypes;
          continue;
        }
        read_dtypes_cell(entry, table.header.cells[index], column.inverted, row.cell(index));
      }
      add(std::move(entry), row);
    }
  }

  std::string_view source_;
  ListItems list_;
  size_t warned_heading_ = 0;

  // Of the current table. The lines are the first of their kind, or 0.
  bool has_counts_ = false;
  size_t cross_line_ = 0;
  size_t tick_line_ = 0;
  size_t unmarked_line_ = 0;
};

}  // namespace

ListItems read_list(const Catalog& catalog, std::string_view source, std::string_view text) {
  ListReader reader(source);
  for (const Table& table : read_tables(catalog, text)) reader.add_table(catalog, table);
  return reader.take();
}

ListItems read_named_items(std::string_view source, const std::vector<NamedItem>& items) {
  ListReader reader(source);
  for (const NamedItem& item : items) reader.add_named(item);
  return reader.take();
}

}  // namespace torchtap::catalog
