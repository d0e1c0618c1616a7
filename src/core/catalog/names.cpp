#include "core/catalog/names.h"

#include "core/catalog/error.h"

namespace torchtap::catalog {
namespace {

bool is_namespace(const Catalog& catalog, std::string_view word) {
  const std::string prefix = concat({word, "::"});
  const auto first = std::ranges::lower_bound(catalog.ops(), prefix, {}, &Op::name);
  return first != catalog.ops().end() && first->name.starts_with(prefix);
}

std::string_view overload_of(const Op& op) { return op.schema.overload; }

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
  std::string best = name.name;
  if (catalog.overloads(best).empty()) {
    Views names = map_to_vector<std::string_view>(catalog.ops(), &Op::name);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    best = nearest(name.name, names);
    if (name.overload.empty() || best.empty()) return best;
  }
  const Views overloads = map_to_vector<std::string_view>(catalog.overloads(best), overload_of);
  return full_name_of(best, nearest(name.overload, overloads));
}

const Op& resolve(const Catalog& catalog, std::string_view input) {
  const OpName name = parse_name(catalog, input);
  const std::span<const Op> found = look_up(catalog, name);
  if (found.empty()) {
    throw CatalogError(concat({"torch ", catalog.torch_version(), " has no operator ",
                               quoted(input), "; the nearest is ", nearest_name(catalog, name)}));
  }
  if (found.size() == 1 || found[0].schema.overload == "default") return found[0];
  throw CatalogError(concat({name.name, " has no default overload; add one of ",
                             join(map_to_vector(found, overload_of), ", ")}));
}

}  // namespace torchtap::catalog
