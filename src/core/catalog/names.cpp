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

}  // namespace

OpName parse_name(const Catalog& catalog, std::string_view input) {
  const bool is_schema = has_part(input, ") ->");
  input = trim(input.substr(0, input.find('(')));
  OpName name = parse_op_name(input, TwoWords::kNameAndOverload);
  if (look_up(catalog, name).empty()) {
    OpName other = parse_op_name(input, TwoWords::kNamespaceAndName);
    if (is_namespace(catalog, other.space())) name = std::move(other);
  }
  if (is_schema && name.overload.empty()) name.overload = "default";
  return name;
}

std::span<const Op> look_up(const Catalog& catalog, const OpName& name) {
  if (name.overload.empty()) return catalog.overloads(name.name);
  const Op* op = catalog.find(name.name, name.overload);
  return {op, op != nullptr ? size_t{1} : size_t{0}};
}

std::string nearest_name(const Catalog& catalog, const OpName& name) {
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

const Op& resolve(const Catalog& catalog, std::string_view input) {
  const OpName name = parse_name(catalog, input);
  const std::span<const Op> found = look_up(catalog, name);
  if (found.empty()) {
    throw CatalogError(concat({"torch ", catalog.torch_version(), " has no operator ",
                               quoted(input), "; the nearest is ", nearest_name(catalog, name)}));
  }
  if (found.size() == 1 || found[0].schema.overload == "default") return found[0];
  Strings names;
  for (const Op& op : found) names.push_back(op.schema.overload);
  throw CatalogError(
      concat({name.name, " has no default overload; add one of ", join(names, ", ")}));
}

}  // namespace torchtap::catalog
