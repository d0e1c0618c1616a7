// Note [Aliases for subclasses]
// A tensor has at most one Python object, and gets it when Python first sees it. To make an object
// of a subclass, torch therefore needs a tensor that no handler has seen:
//
//   Parameter(x), x.as_subclass(Sub)   # the result of detach or alias
//   Sub(3), Sub([1.0]), Sub(storage)   # the tensor that the constructor is building
//
// In those calls a handler works on aliases: other tensors with the same memory.
#pragma once

#include <span>

#include "torchtap/call.h"

namespace torchtap::adapter {

class TensorAliases {
 public:
  // Must be called before Python has seen the arguments of `call`.
  explicit TensorAliases(const Call& call);

  // What to give to the handler.
  std::span<const c10::IValue> arguments() const {
    return in_constructor_ ? arguments_ : call_->arguments();
  }

  // Turns the handler's results into the call's.
  Values results_for(Values results) const;

 private:
  const Call* call_;
  bool in_constructor_;
  Values arguments_;
};

}  // namespace torchtap::adapter
