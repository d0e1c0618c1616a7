// Reads a file that gives operators labels.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "core/catalog/catalog.h"

namespace torchtap::catalog {

class Labels {
 public:
  // `text` is UTF-8 with '\n' between lines. Throws CatalogError if it labels no operator.
  Labels(const Catalog& catalog, std::string_view source, std::string_view text);

  // The label of this overload, or else of the operator as a whole. Empty if neither has one.
  std::string_view of(const Op& op) const;

  const Strings& warnings() const { return warnings_; }

 private:
  struct Label {
    size_t line = 0;
    std::string text;
  };

  std::map<std::string, Label> labels_;
  Strings warnings_;
};

}  // namespace torchtap::catalog
