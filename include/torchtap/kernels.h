// Scoped changes to the dispatcher's tables. They apply to all threads, and may end in any order.
// An operator is named as "aten::mm" or, with its overload, "aten::add.Tensor".
#pragma once

#include <ATen/core/dispatch/OperatorOptions.h>
#include <c10/core/DispatchKey.h>
#include <c10/core/DispatchKeySet.h>

#include <memory>
#include <string_view>

#include "torchtap/call.h"
#include "torchtap/export.h"

namespace torchtap {

// In place of a handler, it makes calls skip the key and go on to the keys below.
struct Fallthrough {
  explicit Fallthrough() = default;
};
inline constexpr Fallthrough kFallthrough;

// Replaces one operator's kernel for one key. Call::proceed() runs the kernel that it replaced, and
// so does a call of the operator from within `handler`.
class TORCHTAP_API Override {
 public:
  Override(std::string_view op, c10::DispatchKey key, Handler handler);
  Override(std::string_view op, c10::DispatchKey key, Fallthrough /*unused*/);

 private:
  std::shared_ptr<void> registration_;
};

// Handles every operator that has no kernel of its own for `key`. Call::proceed() redispatches to
// the keys below. Throws c10::ValueError if the key has a fallback already.
class TORCHTAP_API Fallback {
 public:
  Fallback(c10::DispatchKey key, Handler handler);
  Fallback(c10::DispatchKey key, Fallthrough /*unused*/);

 private:
  std::shared_ptr<void> registration_;
};

// Defines an operator in a new or existing namespace: "mylib::twice(Tensor x) -> Tensor".
class TORCHTAP_API Definition {
 public:
  // Defines the operator without a kernel. Add kernels with Override.
  explicit Definition(std::string_view schema);
  Definition(std::string_view schema, Handler kernel,
             c10::DispatchKey key = c10::DispatchKey::CompositeExplicitAutograd);
  // `analysis` tells TorchScript what the operator may alias or change. The default is FROM_SCHEMA.
  // CONSERVATIVE keeps a call whose result is unused.
  Definition(std::string_view schema, c10::AliasAnalysisKind analysis);
  Definition(std::string_view schema, c10::AliasAnalysisKind analysis, Handler kernel,
             c10::DispatchKey key = c10::DispatchKey::CompositeExplicitAutograd);

  const c10::OperatorHandle& op() const;
  // Calls the operator through the dispatcher. Trailing arguments with defaults may be omitted.
  Values operator()(Values arguments) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// Calls any operator through the dispatcher, as Definition::operator() does.
TORCHTAP_API Values call_operator(std::string_view op, Values arguments);
// Starts at the kernel of the highest of `keys`, whatever keys the arguments and the thread have.
TORCHTAP_API Values call_operator(std::string_view op, c10::DispatchKeySet keys, Values arguments);

}  // namespace torchtap
