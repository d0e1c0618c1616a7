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
Strings sibling(const Op* op) { return op != nullptr ? single(op->full_name) : Strings(); }

Strings argument_names(const Op& op, bool Argument::* property) {
  Strings names;
  for (const Argument& argument : op.schema.arguments) {
    if (argument.*property) names.push_back(argument.name);
  }
  return names;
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

// `value(op)` returns one string. `choices` lists the possible values, separated by spaces.
Column single_column(std::string name, auto value, std::string_view choices = {},
                     Type type = Type::kText) {
  return {std::move(name), type, [value](const Op& op) { return single(std::invoke(value, op)); },
          split_copy(choices, ' ')};
}

Column kernel_column(const Key& key) {
  const auto kernel = [&key](const Op& op) { return name_of(kernel_of(op, key)); };
  return single_column(key.name, kernel, "own composite fallback none unknown", Type::kKernel);
}

std::vector<Column> fixed_columns(const Catalog& catalog) {
  const auto with_catalog = [&](auto query) { return std::bind_front(query, std::cref(catalog)); };
  const auto kind = [](const Op& op) { return name_of(op.schema.kind); };
  const auto composite = [](const Op& op) { return op.is_implicit_composite() ? "true" : "false"; };
  const auto keys = [](const Op& op) { return map_to_vector(op.registered, &Registration::key); };
  return {
      single_column("name", &Op::full_name),
      single_column("op", &Op::name),
      single_column("overload", [](const Op& op) { return op.schema.overload; }),
      single_column("namespace", [](const Op& op) { return op.schema.space; }),
      single_column("schema", [](const Op& op) { return op.schema.text; }),
      {"tags", Type::kList, &Op::tags},
      single_column("category", &Op::category, join(category_names(), " ")),
      single_column("kind", kind, "functional inplace out mutable view"),
      {"mutates", Type::kList, [](const Op& op) { return argument_names(op, &Argument::written); }},
      {"aliases", Type::kList, [](const Op& op) { return argument_names(op, &Argument::aliased); }},
      {"functional", Type::kOptional, [](const Op& op) { return sibling(op.functional); }},
      {"inplace", Type::kOptional, [](const Op& op) { return sibling(op.inplace); }},
      {"out", Type::kOptional, [](const Op& op) { return sibling(op.out); }},
      {"delegate", Type::kOptional, [](const Op& op) { return sibling(op.delegate); }},
      single_column("composite", composite, "true false", Type::kFlag),
      {"registered", Type::kList, keys},
      {"declared", Type::kList, with_catalog(declared_keys)},
      single_column("autograd", with_catalog(autograd_support),
                    "formula composite nondifferentiable none unknown"),
      {"autocast", Type::kList, with_catalog(autocast_devices)},
      single_column("meta", with_catalog(meta_support), "own composite data_dependent none"),
      single_column("decomposition", decomposition_support, "core python none"),
      single_column("vmap", vmap_support, "rule decomposition fallback none unneeded"),
  };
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
    std::ranges::sort(ops_, {}, &Op::entry);
  }
  if (query.unique) ops_ = one_for_each_name(ops_, !native_order);
}

Column Rows::column(std::string_view name) const {
  const auto found = std::ranges::find(columns_, name, &Column::name);
  if (found != columns_.end()) return *found;
  if (const Key* key = catalog_.match_key(name)) return kernel_column(*key);
  Views names = map_to_vector<std::string_view>(columns_, &Column::name);
  for (const Key& key : catalog_.keys()) names.emplace_back(key.name);
  throw CatalogError(concat({"there is no column or dispatch key ", quoted(name),
                             "; the nearest is ", nearest(name, names)}));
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
