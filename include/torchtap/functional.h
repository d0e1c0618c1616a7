// The pure variant of an operator that mutates its arguments.
#pragma once

#include <string>
#include <string_view>

#include "torchtap/export.h"
#include "torchtap/kernels.h"

namespace torchtap {

// For "mylib::step_", defines "mylib::step_functional", which takes the same arguments, mutates
// none, and returns the results followed by the new value of each mutable argument.
// Functionalization then calls the variant. Throws c10::ValueError for an operator that mutates
// nothing, mutates a list, returns a view, or already has a Functionalize kernel.
class TORCHTAP_API FunctionalVariant {
 public:
  explicit FunctionalVariant(std::string_view op);

  std::string name() const;
  Values operator()(Values arguments) const { return pure_(std::move(arguments)); }

 private:
  Definition pure_;
  Override functionalize_;
};

}  // namespace torchtap
