// An operator call, as it is passed to a mode, an override, a fallback or a wrapper tensor.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtap/export.h"

namespace c10 {
class OperatorHandle;
}

namespace torchtap {

using Values = std::vector<c10::IValue>;

// A handler answers the call with proceed() or set_results(). A handler that returns without either
// declines, and the call continues with its current arguments. A Call is valid only while its
// handler runs.
class TORCHTAP_API Call {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const c10::OperatorHandle& op() const { return *op_; }
  const c10::FunctionSchema& schema() const;
  // "aten::add.Tensor", or "aten::mm" for a default overload.
  std::string name() const;

  // All arguments, including defaults, in the schema's order. Answering the call consumes them.
  std::span<const c10::IValue> arguments() const;
  std::span<c10::IValue> mutable_arguments();
  const c10::IValue& argument(std::string_view name) const;
  void set_argument(std::string_view name, c10::IValue value);

  // Answers the call by passing it on to the outer modes and the kernel, or to the overridden
  // kernel.
  void proceed();
  // Passes the call on with these arguments and returns the results, but leaves it unanswered.
  Values run(Values arguments) const;

  bool answered() const { return answered_; }
  // One value for each return of the schema. Throws c10::Error if they do not fit it.
  void set_results(Values results);
  std::span<const c10::IValue> results() const;

 protected:
  Call(const c10::OperatorHandle& op, Values& stack) : op_(&op), stack_(&stack) {}
  ~Call() = default;

  // Replaces the arguments at the top of `stack` with the results. If the arguments were `changed`,
  // their dispatch keys may differ from those that the call came with.
  virtual void pass_on(Values& stack, bool changed) const = 0;

 private:
  size_t index_of(std::string_view name) const;

  const c10::OperatorHandle* op_;
  Values* stack_;
  bool changed_ = false;
  bool arguments_consumed_ = false;
  bool answered_ = false;
};

using Handler = std::function<void(Call&)>;

}  // namespace torchtap
