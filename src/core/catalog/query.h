// Choosing operators, and the columns that they are shown with.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/catalog/backend.h"
#include "core/catalog/catalog.h"
#include "core/catalog/lists.h"

namespace torchtap::catalog {

using Selected = std::vector<const Op*>;

struct Column {
  enum class Type : uint8_t { kText, kOptional, kFlag, kList, kKernel };

  std::string name;
  Type type = Type::kText;
  std::function<Strings(const Op&)> values;  // One, but for a list or an absent optional.
  Strings choices;                           // Empty if any value can occur.
};

struct Query {
  Strings patterns;                                         // Any of them, if there are any.
  std::vector<std::pair<std::string, Strings>> conditions;  // Each column has one of its values.
  const Backend* lacking = nullptr;
  const Labels* labels = nullptr;
  Strings keys;  // To show beside the main devices.
  bool unique = false;
};

// A query's answer. Making it throws CatalogError if the query names what does not exist.
class Rows {
 public:
  // With `native_order`, only entries of native_functions.yaml, in its order.
  Rows(const Catalog& catalog, const Query& query, bool native_order = false);

  const Catalog& catalog() const { return catalog_; }
  const Selected& ops() const { return ops_; }
  const Labels* labels() const { return labels_; }
  const std::vector<const Key*>& keys() const { return keys_; }
  const std::vector<Column>& columns() const { return columns_; }

  // One of columns(), or the kernels of any dispatch key.
  Column column(std::string_view name) const;

  // One for each pattern that matches nothing.
  const Strings& warnings() const { return warnings_; }

 private:
  void keep_matching(const Strings& patterns);
  void keep_where(const std::string& name, const Strings& values);

  const Catalog& catalog_;
  const Labels* labels_;
  std::vector<const Key*> keys_;
  std::vector<Column> columns_;
  Selected ops_;
  Strings warnings_;
};

}  // namespace torchtap::catalog
