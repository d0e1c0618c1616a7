// Operators by name, and by pattern.
#pragma once

#include <string>
#include <string_view>

#include "adapter/compat/torch_tables.h"

namespace torchtap::adapter {

// As the filters of the command line take it: "aten::add.Tensor", "aten.mm", "mm", "mylib::*".
class OperatorPattern {
 public:
  explicit OperatorPattern(std::string_view text);

  bool matches(const c10::OperatorName& name) const;

  // A wildcard in a namespace other than ATen's can stand for operators that are not defined yet.
  bool is_open_ended() const;

 private:
  std::string_view text_;
  bool wild_;
};

[[noreturn]] void refuse_unknown_operator(std::string_view name);

// Throws c10::ValueError unless `name` is exactly one operator.
c10::OperatorHandle operator_named(std::string_view name);

}  // namespace torchtap::adapter
