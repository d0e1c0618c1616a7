// The Python functions that a tracer must wrap, by namespace.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/text/json_writer.h"
#include "core/catalog/catalog.h"

namespace torchtap::catalog {

class ApiList {
 public:
  ApiList() = default;

  // Throws CatalogError if the catalog holds no functions.
  explicit ApiList(const Catalog& catalog);

  void add(std::string_view space, std::string_view name);

  struct Merged {
    size_t added = 0;
    Strings absent;  // "torch.Tensor.rename"
  };

  // Adds the names in `other` that are functions in the catalog's torch, and reports the others.
  Merged merge(const ApiList& other, const Catalog& catalog);

  std::string yaml() const;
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
