#pragma once

#include <stdexcept>
#include <string>

#include "base/layers.h"

namespace torchtap::base {

// A trace cannot be opened or created. The message names the cause and the remedy.
class TraceError : public std::runtime_error {
 public:
  enum class Kind { kInvalid, kNotFound, kExists, kCannotTell };

  explicit TraceError(const std::string& message, Kind kind = Kind::kInvalid)
      : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// The rest of a segment cannot be read. The reader turns this into a warning.
class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace torchtap::base
