// The operators that a backend says it supports. list_reader.h reads them from a file.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/catalog/catalog.h"
#include "core/catalog/names.h"

namespace torchtap::catalog {

struct ListItem {
  size_t line = 0;
  std::string input;  // The name as it is written in the file.
  bool supported = true;
  Strings dtypes;             // Empty for all.
  bool has_autograd = false;  // The backend differentiates it by itself.
};

struct ListItems {
  std::vector<ListItem> items;
  Strings warnings;  // About entries that may not mean what they were read as.
};

// One warning for each name, with its line and the nearest name in the catalog.
Strings describe_unknown(const Catalog& catalog, std::string_view source,
                         const std::vector<ListItem>& names);

class OpList {
 public:
  // A name without an overload means all overloads. But if the list is `exact`, or also supports a
  // specific overload of that operator, it means only the default overload, where one exists.
  // Throws CatalogError if the list has nothing that could be an operator, or contradicts itself.
  OpList(const Catalog& catalog, std::string source, ListItems list, bool exact);

  const std::string& source() const { return source_; }
  const Strings& warnings() const { return warnings_; }

  // Null unless the overload is supported.
  const ListItem* find(std::string_view name, std::string_view overload) const;

  // Names that the catalog lacks. They still count as listed, since a trace can contain them.
  const std::vector<ListItem>& unknown() const { return unknown_; }

 private:
  void add(const std::string& name, ListItem item);

  std::string source_;
  Strings warnings_;
  std::map<std::string, ListItem> items_;
  std::vector<ListItem> unknown_;
};

}  // namespace torchtap::catalog
