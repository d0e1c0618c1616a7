// Files of operator names, and of names with labels, as people and spreadsheets write them.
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
  std::string typed;
  std::string label;
};

// These take UTF-8 with '\n' between lines, and leave out comments and headings.
std::vector<ListItem> read_list_items(const Catalog& catalog, std::string_view text);
std::vector<ListItem> read_label_items(const Catalog& catalog, std::string_view text);

struct UnknownName {
  size_t line = 0;
  std::string typed;
  OpName name;
};

// One warning for each, with its line and the nearest match.
Strings describe_unknown(const Catalog& catalog, std::string_view source,
                         const std::vector<UnknownName>& names);

// The operators that a backend says it supports.
class OpList {
 public:
  // A name with no overload stands for all of them, unless the list is `exact` or names another
  // overload too: then it stands for the default one, if there is one. Throws CatalogError if the
  // list names nothing that could be an operator.
  OpList(const Catalog& catalog, std::string source, const std::vector<ListItem>& items,
         bool exact);

  const std::string& source() const { return source_; }
  bool has(std::string_view name, std::string_view overload) const;

  // They count as listed, since a trace can have operators that the catalog lacks.
  const std::vector<UnknownName>& unknown() const { return unknown_; }

 private:
  std::string source_;
  std::set<std::string> spellings_;
  std::vector<UnknownName> unknown_;
};

class Labels {
 public:
  // Throws CatalogError if the file labels no operator.
  Labels(const Catalog& catalog, std::string_view source, const std::vector<ListItem>& items);

  // That of the overload, or else of its name. Empty if neither has one.
  std::string_view of(const Op& op) const;

  const Strings& warnings() const { return warnings_; }

 private:
  std::map<std::string, ListItem> items_;
  Strings warnings_;
};

}  // namespace torchtap::catalog
