#pragma once

#include <stdexcept>

#include "base/layers.h"

namespace torchtap::catalog {

// A snapshot, a list or a query is unusable. The message names the cause and the remedy.
class CatalogError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace torchtap::catalog
