// Finds the dispatcher's operators by name or by pattern.
#pragma once

#include <string_view>

#include "adapter/compat/torch_tables.h"

namespace torchtap::adapter {

// The same patterns as the command line's filters: "aten::add.Tensor", "aten.mm", "mm", "mylib::*".
// The text must outlive the pattern.
class OperatorPattern {
 public:
  explicit OperatorPattern(std::string_view text);

  bool matches(const c10::OperatorName& name) const;

  // Whether the pattern may match operators that a library defines later: it has a wildcard, and a
  // namespace other than aten.
  bool is_open_ended() const;

 private:
  std::string_view text_;
  bool has_wildcards_;
};

[[noreturn]] void refuse_unknown_operator(std::string_view name);

// Throws c10::ValueError unless `name` names exactly one overload.
c10::OperatorHandle operator_named(std::string_view name);

}  // namespace torchtap::adapter
