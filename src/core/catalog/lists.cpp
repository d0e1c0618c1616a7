#include "core/catalog/lists.h"

#include <set>
#include <utility>

#include "core/catalog/error.h"
#include "core/catalog/sheet.h"

namespace torchtap::catalog {
namespace {

// Each suggestion of a nearest name costs a pass over the catalog.
constexpr size_t kMaxSuggestions = 500;

}  // namespace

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

OpList::OpList(const Catalog& catalog, std::string source, ListItems list, bool exact)
    : source_(std::move(source)), warnings_(std::move(list.warnings)) {
  std::vector<OpName> names;
  std::set<std::string> with_overloads;
  bool usable = false;
  for (const ListItem& item : list.items) {
    const OpName& name = names.emplace_back(parse_name(catalog, item.input));
    const bool known = !look_up(catalog, name).empty();
    if (!known) unknown_.push_back(item);
    if (known && !name.overload.empty() && item.supported) with_overloads.insert(name.name);
    usable = usable || known || (!name.name.starts_with("aten::") && could_be_name(item.input));
  }
  if (!usable) {
    const std::string cause = list.items.empty()
                                  ? source_ + " names no operator"
                                  : describe_unknown(catalog, source_, {unknown_[0]})[0] +
                                        ", and no other entry is an operator either";
    throw CatalogError(cause + "; list one operator per line, such as aten::add.Tensor");
  }
  for (size_t index = 0; index < names.size(); ++index) {
    OpName& name = names[index];
    const bool default_only = exact || with_overloads.contains(name.name);
    if (name.overload.empty() && default_only && catalog.find(name.name) != nullptr) {
      name.overload = "default";
    }
    add(name.text(), std::move(list.items[index]));
  }
}

// An operator may have a row for each dtype.
void OpList::add(const std::string& name, ListItem item) {
  const auto [slot, is_new] = items_.try_emplace(name, item);
  const bool has_autograd = item.has_autograd;
  ListItem& known = slot->second;
  if (!is_new && known.supported != item.supported) {
    const ListItem& no = item.supported ? known : item;
    if (no.dtypes.empty() || (item.supported ? item : known).dtypes.empty()) {
      throw CatalogError(
          concat({source_, " line ", std::to_string(item.line), ": ", quoted(item.input),
                  " is marked ", item.supported ? "yes" : "no", ", but the opposite on line ",
                  std::to_string(known.line), "; remove one"}));
    }
    if (item.supported) known = std::move(item);
  } else if (item.dtypes.empty() || known.dtypes.empty()) {
    known.dtypes.clear();
  } else {
    known.dtypes.insert(known.dtypes.end(), item.dtypes.begin(), item.dtypes.end());
  }
  known.has_autograd = known.has_autograd || has_autograd;
  sort_unique(known.dtypes);
}

const ListItem* OpList::find(std::string_view name, std::string_view overload) const {
  auto found = items_.find(concat({name, ".", overload}));
  if (found == items_.end()) found = items_.find(std::string(name));
  return found != items_.end() && found->second.supported ? &found->second : nullptr;
}

}  // namespace torchtap::catalog
