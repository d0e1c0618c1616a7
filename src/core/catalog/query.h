// Selects operators from a catalog, and defines the columns that describe them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/catalog/backend.h"
#include "core/catalog/catalog.h"
#include "core/catalog/labels.h"

namespace torchtap::catalog {

using SelectedOps = std::vector<const Op*>;

struct Column {
  enum class Type : uint8_t { kText, kOptional, kFlag, kList, kKernel };

  std::string name;
  Type type = Type::kText;
  std::function<Strings(const Op&)> values;  // One value, except for kList and kOptional.
  Strings choices{};                         // Empty if any value can occur.
};

struct Query {
  Strings patterns;  // At least one must match, if any are given.
  std::vector<std::pair<std::string, Strings>> conditions;  // A column and its allowed values.
  const Backend* lacking = nullptr;  // If set, keeps only the operators that this backend lacks.
  const Labels* labels = nullptr;
  Strings keys;  // Dispatch keys to show in addition to the main devices.
  bool unique = false;
};

// The result of a query. The constructor throws CatalogError for an unknown column, key or value.
class Rows {
 public:
  // With `native_order`, keeps only the entries of native_functions.yaml, in that file's order.
  Rows(const Catalog& catalog, const Query& query, bool native_order = false);

  const Catalog& catalog() const { return catalog_; }
  const SelectedOps& ops() const { return ops_; }
  const Labels* labels() const { return labels_; }
  const std::vector<const Key*>& keys() const { return keys_; }
  const std::vector<Column>& columns() const { return columns_; }

  // One of columns(), or the kernels of any dispatch key.
  Column column(std::string_view name) const;

  // One warning for each pattern that matches nothing.
  const Strings& warnings() const { return warnings_; }

 private:
  void keep_matching(const Strings& patterns);
  void keep_where(const std::string& name, const Strings& values);

  const Catalog& catalog_;
  const Labels* labels_;
  std::vector<const Key*> keys_;
  std::vector<Column> columns_;
  SelectedOps ops_;
  Strings warnings_;
};

}  // namespace torchtap::catalog
