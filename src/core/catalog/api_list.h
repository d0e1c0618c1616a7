// The Python functions that a tracer must wrap, by namespace.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "base/text/json_writer.h"
#include "core/catalog/catalog.h"

namespace torchtap::catalog {

class ApiList {
 public:
  ApiList() = default;

  // Throws CatalogError if the catalog holds no functions.
  explicit ApiList(const Catalog& catalog);

  void add(std::string_view space, std::string_view name);

  // Adds the names in `other` that are functions in the catalog's torch. Returns how many were
  // added, and the names that are not functions there, such as "torch.Tensor.rename".
  std::pair<size_t, Strings> merge(const ApiList& other, const Catalog& catalog);

  std::string yaml() const { return names_as_yaml(""); }
  std::string json() const;

  // The names added and removed between this list and `after`. `format` is "yaml" or "json".
  std::string diff(const ApiList& after, std::string_view format) const;

 private:
  ApiList without(const ApiList& other) const;
  std::string names_as_yaml(std::string_view indent) const;
  void write_names(JsonWriter& json) const;

  std::string torch_version_;
  std::map<std::string, std::map<std::string, Strings>> spaces_;  // Namespace, function, operators.
};

}  // namespace torchtap::catalog
