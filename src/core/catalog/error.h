#pragma once

#include <stdexcept>

#include "base/layers.h"

namespace torchtap::catalog {

// A snapshot, a list or a query is unusable. The message says what is wrong and what to do.
class CatalogError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Ends the message for a snapshot that cannot be used.
inline constexpr const char* kSaveAgain = "; save it again with `torchtap ops --save FILE`";

}  // namespace torchtap::catalog
