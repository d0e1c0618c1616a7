// An operator call, as it is passed to a mode, an override, a fallback or a wrapper tensor.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/core/DispatchKeySet.h>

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

namespace adapter {
class Reentry;
}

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
  template <typename Value, size_t kSize>
  Values run(std::span<Value, kSize> arguments) const {
    return run(Values(arguments.begin(), arguments.end()));
  }

  // The dispatch keys with which the call reached this handler. The highest is the handler's own.
  c10::DispatchKeySet keys() const { return keys_; }
  // As proceed() and run(), but they go on with the kernel of the highest of `keys`.
  void redispatch(c10::DispatchKeySet keys);
  Values run(c10::DispatchKeySet keys, Values arguments) const;
  template <typename Value, size_t kSize>
  Values run(c10::DispatchKeySet keys, std::span<Value, kSize> arguments) const {
    return run(keys, Values(arguments.begin(), arguments.end()));
  }

  bool answered() const { return answered_; }
  // One value for each return of the schema. Throws c10::Error if they do not fit it.
  void set_results(Values results);
  std::span<const c10::IValue> results() const;

 protected:
  Call(const c10::OperatorHandle& op, Values& stack, c10::DispatchKeySet keys = {})
      : op_(&op), stack_(&stack), keys_(keys) {}
  ~Call() = default;

  // Whether arguments() are still those that the call came with.
  bool has_first_arguments() const { return !changed_ && !arguments_consumed_; }

  // Replaces the arguments at the top of `stack` with the results. If the arguments were `changed`,
  // their dispatch keys may differ from those that the call came with.
  virtual void pass_on(Values& stack, bool changed) const = 0;
  // Likewise, with the kernel of the highest of `keys`.
  virtual void pass_on_at(c10::DispatchKeySet keys, Values& stack) const;

 private:
  friend class adapter::Reentry;

  size_t index_of(std::string_view name) const;
  template <typename PassOn>
  void answer_by(const PassOn& pass);

  const c10::OperatorHandle* op_;
  Values* stack_;
  c10::DispatchKeySet keys_;
  bool changed_ = false;
  bool arguments_consumed_ = false;
  bool answered_ = false;
};

using Handler = std::function<void(Call&)>;

}  // namespace torchtap
