#include "core/catalog/names.h"

#include "core/catalog/error.h"

namespace torchtap::catalog {
namespace {

bool is_namespace(const Catalog& catalog, std::string_view word) {
  const std::string prefix = concat({word, "::"});
  const std::vector<Op>& ops = catalog.ops();
  const auto first =
      std::partition_point(ops.begin(), ops.end(), [&](const Op& op) { return op.name < prefix; });
  return first != ops.end() && first->name.starts_with(prefix);
}

TypedName with_space(std::string_view space, std::string_view local) {
  const size_t dot = local.find('.');
  return {concat({space, "::", local.substr(0, dot)}),
          std::string(dot == std::string_view::npos ? "" : local.substr(dot + 1))};
}

}  // namespace

TypedName read_name(const Catalog& catalog, std::string_view typed) {
  constexpr std::string_view kPythonPrefix = "torch.ops.";
  const bool is_schema = has_part(typed, ") ->");
  typed = trim(typed.substr(0, typed.find('(')));
  const bool qualified = typed.starts_with(kPythonPrefix);
  if (qualified) typed.remove_prefix(kPythonPrefix.size());

  TypedName name = with_space("aten", typed);
  const size_t dot = typed.find('.');
  if (const size_t colons = typed.find("::"); colons != std::string_view::npos) {
    name = with_space(typed.substr(0, colons), typed.substr(colons + 2));
  } else if (dot != std::string_view::npos) {
    const std::string_view first = typed.substr(0, dot);
    const bool three_parts = typed.find('.', dot + 1) != std::string_view::npos;
    if (qualified || three_parts ||
        (look_up(catalog, name).empty() && is_namespace(catalog, first))) {
      name = with_space(first, typed.substr(dot + 1));
    }
  }
  if (is_schema && name.overload.empty()) name.overload = "default";
  return name;
}

std::span<const Op> look_up(const Catalog& catalog, const TypedName& name) {
  if (name.overload.empty()) return catalog.overloads(name.name);
  const Op* op = catalog.find(full_name_of(name.name, name.overload));
  return {op, op != nullptr ? size_t{1} : size_t{0}};
}

std::string nearest_name(const Catalog& catalog, const TypedName& name) {
  std::span<const Op> overloads = catalog.overloads(name.name);
  if (overloads.empty()) {
    Nearest nearest(name.name);
    const std::string* previous = nullptr;
    for (const Op& op : catalog.ops()) {
      if (previous == nullptr || *previous != op.name) nearest.offer(op.name, op.name);
      previous = &op.name;
    }
    if (name.overload.empty()) return nearest.best();
    overloads = catalog.overloads(nearest.best());
  }
  Nearest nearest(name.overload);
  for (const Op& op : overloads) nearest.offer(op.schema.overload, op.full_name);
  return nearest.best();
}

const Op& resolve(const Catalog& catalog, std::string_view typed) {
  const TypedName name = read_name(catalog, typed);
  const std::span<const Op> found = look_up(catalog, name);
  if (found.empty()) {
    throw CatalogError(concat({"torch ", catalog.torch_version(), " has no operator ",
                               quoted(typed), "; the nearest is ", nearest_name(catalog, name)}));
  }
  if (found.size() == 1 || found[0].schema.overload == "default") return found[0];
  Strings names;
  for (const Op& op : found) names.push_back(op.schema.overload);
  throw CatalogError(
      concat({name.name, " has no default overload; add one of ", join(names, ", ")}));
}

}  // namespace torchtap::catalog
