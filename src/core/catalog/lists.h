// Reads lists of operator names, and of names with labels, written by hand or by a spreadsheet.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/catalog/catalog.h"
#include "core/catalog/names.h"

namespace torchtap::catalog {

struct ListItem {
  size_t line = 0;
  std::string input;  // The name as it is written in the file.
  std::string label;
};

// `text` is UTF-8 with '\n' between lines. Comments and headings are skipped.
std::vector<ListItem> read_list_items(const Catalog& catalog, std::string_view text);

// One warning for each name, with its line and the nearest name in the catalog.
Strings describe_unknown(const Catalog& catalog, std::string_view source,
                         const std::vector<ListItem>& names);

// The operators that a backend says it supports.
class OpList {
 public:
  // A name without an overload means all overloads. But if the list is `exact`, or also names a
  // specific overload of that operator, it means only the default overload, where one exists.
  // Throws CatalogError if the list has nothing that could be an operator.
  OpList(const Catalog& catalog, std::string source, const std::vector<ListItem>& items,
         bool exact);

  const std::string& source() const { return source_; }
  bool has(std::string_view name, std::string_view overload) const;

  // Names that the catalog lacks. They still count as listed, since a trace can contain them.
  const std::vector<ListItem>& unknown() const { return unknown_; }

 private:
  std::string source_;
  std::set<std::string> names_;
  std::vector<ListItem> unknown_;
};

class Labels {
 public:
  // `text` is as for read_list_items. Throws CatalogError if it labels no operator.
  Labels(const Catalog& catalog, std::string_view source, std::string_view text);

  // The label of this overload, or else of the operator as a whole. Empty if neither has one.
  std::string_view of(const Op& op) const;

  const Strings& warnings() const { return warnings_; }

 private:
  std::map<std::string, ListItem> items_;
  Strings warnings_;
};

}  // namespace torchtap::catalog
