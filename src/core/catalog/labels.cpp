#include "core/catalog/labels.h"

#include <iterator>
#include <optional>
#include <utility>

#include "core/catalog/error.h"
#include "core/catalog/lists.h"
#include "core/catalog/sheet.h"

namespace torchtap::catalog {
namespace {

struct LabelItem : ListItem {
  std::string label;
};

std::vector<LabelItem> read_label_items(const Catalog& catalog, std::string_view text) {
  std::vector<LabelItem> items;
  for (const Table& table : read_tables(catalog, text)) {
    const std::optional<size_t> label_column = table.column(kLabelHeadings);
    for (const Row& row : table.rows) {
      LabelItem item{{row.line, table.name(row)},
                     row.cell(label_column.value_or(table.name_index(row) + 1))};
      // The label can also share the name's cell: `add pointwise` or `add: pointwise`.
      if (const size_t space = item.input.find(' ');
          item.label.empty() && space != std::string::npos && !has_part(item.input, "(")) {
        item.label = trim(std::string_view(item.input).substr(space), " :=");
        item.input = std::string(trim(std::string_view(item.input).substr(0, space), ":"));
      }
      items.push_back(std::move(item));
    }
  }
  return items;
}

}  // namespace

Labels::Labels(const Catalog& catalog, std::string_view source, std::string_view text) {
  std::vector<ListItem> unknown;
  for (LabelItem& item : read_label_items(catalog, text)) {
    const OpName name = parse_name(catalog, item.input);
    const std::string location = concat({source, " line ", std::to_string(item.line), ": "});
    item.label = printable(item.label);
    if (look_up(catalog, name).empty()) {
      unknown.push_back(item);
    } else if (item.label.empty()) {
      warnings_.push_back(
          concat({location, quoted(item.input), " has no label; write `name, label`"}));
    } else {
      Label& slot = labels_[name.text()];
      if (slot.line != 0 && slot.text != item.label) {
        warnings_.push_back(
            concat({location, quoted(item.label), " replaces the label ", quoted(slot.text), " of ",
                    name.text(), " from line ", std::to_string(slot.line), "; remove one"}));
      }
      slot = {item.line, std::move(item.label)};
    }
  }
  std::ranges::move(describe_unknown(catalog, source, unknown), std::back_inserter(warnings_));
  if (labels_.empty()) {
    throw CatalogError(
        concat({source, " labels no operator", warnings_.empty() ? "" : " (" + warnings_[0] + ")",
                "; write rows of `name, label`"}));
  }
}

std::string_view Labels::of(const Op& op) const {
  auto found = labels_.find(concat({op.name, ".", op.schema.overload}));
  if (found == labels_.end()) found = labels_.find(op.name);
  return found != labels_.end() ? std::string_view(found->second.text) : std::string_view();
}

}  // namespace torchtap::catalog
