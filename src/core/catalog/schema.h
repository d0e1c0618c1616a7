// An operator's schema, as the dispatcher prints it:
//   aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::catalog {

enum class Kind : uint8_t {
  kFunctional,
  kInplace,  // Writes to its first argument, and has an in-place name: `add_`, `__iand__`.
  kOut,      // Writes to keyword-only arguments.
  kMutable,  // Writes to other arguments.
  kView,     // Returns an alias of an argument.
};

std::string_view name_of(Kind kind);

struct Argument {
  std::string type;  // Without its alias annotation: "Tensor?[]".
  std::string name;  // Empty for most returns.
  bool keyword_only = false;
  bool written = false;
  bool aliased = false;  // Has an alias annotation, but is not written.

  bool holds_tensors() const;
  bool is_out() const { return keyword_only && written; }
};

struct Schema {
  std::string text;
  std::string space;     // "aten"
  std::string base;      // "add_"
  std::string overload;  // "Tensor", or "default"
  std::vector<Argument> arguments;
  std::vector<Argument> returns;
  Kind kind = Kind::kFunctional;

  // Returns nullopt if `text` is not a valid schema.
  static std::optional<Schema> parse(std::string_view text);

  bool has_argument(std::string_view name) const;
  bool takes_tensors() const;  // Not counting `out` arguments.
  bool returns_tensors() const;
  bool has_tensor_options() const;  // dtype, layout, device and pin_memory, as factories have.

  // The base name that the variants of one operation share: `add` for `add_`.
  std::string stem() const;

  // A key that is equal for the functional, in-place, mutable and out variants of one overload.
  std::string family() const;
};

}  // namespace torchtap::catalog
