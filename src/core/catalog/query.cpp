#include "core/catalog/query.h"

#include <set>

#include "base/glob.h"
#include "base/op_match.h"
#include "core/catalog/category.h"
#include "core/catalog/error.h"
#include "core/catalog/names.h"
#include "core/catalog/support.h"

namespace torchtap::catalog {
namespace {

using Type = Column::Type;

Strings single(std::string_view value) { return {std::string(value)}; }
Strings flag(bool value) { return single(value ? "true" : "false"); }
Strings sibling(const Op* op) { return op != nullptr ? single(op->full_name) : Strings(); }

Strings argument_names(const Op& op, bool Argument::* property) {
  Strings names;
  for (const Argument& argument : op.schema.arguments) {
    if (argument.*property) names.push_back(argument.name);
  }
  return names;
}

Strings registered_keys(const Op& op) {
  Strings keys;
  for (const Registration& kernel : op.registered) keys.push_back(kernel.key);
  return keys;
}

Strings declared_keys(const Catalog& catalog, const Op& op) {
  Strings keys = op.declared;
  for (size_t i = 0; op.delegate != nullptr && i < op.delegate->declared.size(); ++i) {
    const Key* key = catalog.find_key(op.delegate->declared[i]);
    if (key != nullptr && declares(op, *key)) keys.push_back(key->name);
  }
  sort_unique(keys);
  return keys;
}

Column kernel_column(const Key& key) {
  return {key.name, Type::kKernel,
          [&key](const Op& op) { return single(name_of(kernel_of(op, key))); },
          split_copy("own composite fallback none unknown", ' ')};
}

std::vector<Column> fixed_columns(const Catalog& catalog) {
  std::vector<Column> columns;
  const auto add = [&](const char* name, Type type, std::function<Strings(const Op&)> values,
                       std::string_view choices = {}) {
    columns.push_back({name, type, std::move(values), split_copy(choices, ' ')});
  };
  const Catalog* all = &catalog;
  add("name", Type::kText, [](const Op& op) { return single(op.full_name); });
  add("op", Type::kText, [](const Op& op) { return single(op.name); });
  add("overload", Type::kText, [](const Op& op) { return single(op.schema.overload); });
  add("namespace", Type::kText, [](const Op& op) { return single(op.schema.space); });
  add("schema", Type::kText, [](const Op& op) { return single(op.schema.text); });
  add("tags", Type::kList, [](const Op& op) { return op.tags; });
  add(
      "category", Type::kText, [](const Op& op) { return single(op.category); },
      join(category_names(), " "));
  add(
      "kind", Type::kText, [](const Op& op) { return single(name_of(op.schema.kind)); },
      "functional inplace out mutable view");
  add("mutates", Type::kList, [](const Op& op) { return argument_names(op, &Argument::written); });
  add("aliases", Type::kList, [](const Op& op) { return argument_names(op, &Argument::aliased); });
  add("functional", Type::kOptional, [](const Op& op) { return sibling(op.functional); });
  add("inplace", Type::kOptional, [](const Op& op) { return sibling(op.inplace); });
  add("out", Type::kOptional, [](const Op& op) { return sibling(op.out); });
  add("delegate", Type::kOptional, [](const Op& op) { return sibling(op.delegate); });
  add(
      "composite", Type::kFlag, [](const Op& op) { return flag(op.is_implicit_composite()); },
      "true false");
  add("registered", Type::kList, registered_keys);
  add("declared", Type::kList, [all](const Op& op) { return declared_keys(*all, op); });
  add(
      "autograd", Type::kText, [all](const Op& op) { return single(autograd_support(*all, op)); },
      "formula composite nondifferentiable none unknown");
  add("autocast", Type::kList, [all](const Op& op) { return autocast_devices(*all, op); });
  add(
      "meta", Type::kText, [all](const Op& op) { return single(meta_support(*all, op)); },
      "own composite data_dependent none");
  add(
      "decomposition", Type::kText, [](const Op& op) { return single(decomposition_support(op)); },
      "core python none");
  add(
      "vmap", Type::kText, [](const Op& op) { return single(vmap_support(op)); },
      "rule decomposition fallback none unneeded");
  return columns;
}

// Keeps the first overload of each name. With `avoid_out`, an out variant is kept only if the
// operator has no other overload among `ops`.
SelectedOps one_for_each_name(const SelectedOps& ops, bool avoid_out) {
  SelectedOps kept;
  std::set<std::string_view> seen;
  for (const Op* op : ops) {
    if (seen.insert(op->name).second) {
      kept.push_back(op);
    } else if (avoid_out && kept.back()->schema.kind == Kind::kOut) {
      if (op->schema.kind != Kind::kOut) kept.back() = op;
    }
  }
  return kept;
}

}  // namespace

Rows::Rows(const Catalog& catalog, const Query& query, bool native_order)
    : catalog_(catalog),
      labels_(query.labels),
      keys_(catalog.main_devices()),
      columns_(fixed_columns(catalog)) {
  for (const std::string& name : query.keys) {
    const Key* key = &catalog.key(name);
    if (std::find(keys_.begin(), keys_.end(), key) == keys_.end()) keys_.push_back(key);
  }
  for (const Key* key : keys_) columns_.push_back(kernel_column(*key));
  if (const Labels* labels = labels_) {
    const auto label = [labels](const Op& op) {
      return labels->of(op).empty() ? Strings() : single(labels->of(op));
    };
    columns_.push_back({"label", Type::kOptional, label, {}});
  }

  for (const Op& op : catalog.ops()) ops_.push_back(&op);
  keep_matching(query.patterns);
  for (const auto& [name, values] : query.conditions) keep_where(name, values);
  if (query.lacking != nullptr) {
    // Looked up by name, because a backend read from a snapshot has its own catalog.
    std::erase_if(ops_, [&](const Op* op) {
      return !query.lacking->judge(op->name, op->schema.overload).lacks();
    });
  }
  if (native_order) {
    std::erase_if(ops_, [](const Op* op) { return !op->entry; });
    std::sort(ops_.begin(), ops_.end(),
              [](const Op* a, const Op* b) { return a->entry < b->entry; });
  }
  if (query.unique) ops_ = one_for_each_name(ops_, !native_order);
}

Column Rows::column(std::string_view name) const {
  Nearest nearest(name);
  for (const Column& column : columns_) {
    if (column.name == name) return column;
    nearest.offer(column.name, column.name);
  }
  if (const Key* key = catalog_.match_key(name)) return kernel_column(*key);
  for (const Key& key : catalog_.keys()) nearest.offer(key.name, key.name);
  throw CatalogError(concat(
      {"there is no column or dispatch key ", quoted(name), "; the nearest is ", nearest.best()}));
}

void Rows::keep_matching(const Strings& patterns) {
  if (patterns.empty()) return;
  std::vector<bool> kept(ops_.size());
  for (const std::string& text : patterns) {
    bool matched = false;
    for (size_t index = 0; index < ops_.size(); ++index) {
      const Op& op = *ops_[index];
      if (op_matches(text, op.name, op.schema.overload)) kept[index] = matched = true;
    }
    if (matched) continue;
    std::string warning = "no operator matches " + quoted(text);
    if (!has_wildcards(text) && !ops_.empty()) {
      warning += concat({"; the nearest is ", nearest_name(catalog_, parse_name(catalog_, text)),
                         ", and ", quoted("*" + text + "*"), " matches parts of names"});
    }
    warnings_.push_back(std::move(warning));
  }
  std::erase_if(ops_, [&](const Op* op) { return !kept[op - catalog_.ops().data()]; });
}

void Rows::keep_where(const std::string& name, const Strings& values) {
  Column found = column(name);
  if (found.name == "tags") {
    for (const Op& op : catalog_.ops()) {
      found.choices.insert(found.choices.end(), op.tags.begin(), op.tags.end());
    }
    sort_unique(found.choices);
  }
  Strings wanted;
  for (const std::string& value : values) {
    wanted.push_back(lower(value));
    if (!found.choices.empty() && !contains(found.choices, wanted.back())) {
      throw CatalogError(concat({quoted(value), " is not a value of ", found.name, "; give one of ",
                                 join(found.choices, ", ")}));
    }
  }
  std::erase_if(ops_, [&](const Op* op) {
    const Strings actual = found.values(*op);
    if (actual.empty()) return !contains(wanted, "");
    return std::none_of(actual.begin(), actual.end(),
                        [&](const std::string& value) { return contains(wanted, lower(value)); });
  });
}

}  // namespace torchtap::catalog
