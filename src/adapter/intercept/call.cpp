#include "torchtap/call.h"

#include <iterator>
#include <utility>

#include "adapter/compat/torch_tables.h"
#include "adapter/intercept/schema.h"

namespace torchtap {

using namespace adapter;

namespace {

// The autograd kernel above the handler overwrites the grad_fn of each result. If the handler
// returns a tensor that already requires grad, such as its argument or a parameter, autograd gets
// an alias instead, so that the tensor keeps its own history.
void protect_autograd_history(const c10::FunctionSchema& schema, Values& results) {
  for (size_t index = 0; index < results.size(); ++index) {
    c10::IValue& result = results[index];
    if (result.isTensor() && result.toTensor().requires_grad() &&
        !is_written(schema.returns()[index]) &&
        c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality)) {
      result = result.toTensor().tensor_data();
    }
  }
}

}  // namespace

const c10::FunctionSchema& Call::schema() const { return op_->schema(); }

std::string Call::name() const { return c10::toString(op_->operator_name()); }

std::span<const c10::IValue> Call::arguments() const {
  TORCH_CHECK(!arguments_consumed_, name(),
              ": the call has used up its arguments; copy them before proceed(), ", "or use run()");
  return std::span(*stack_).last(schema().arguments().size());
}

std::span<c10::IValue> Call::mutable_arguments() {
  const size_t count = arguments().size();
  changed_ = true;
  return std::span(*stack_).last(count);
}

size_t Call::index_of(std::string_view name) const {
  const std::optional<int> index = schema().argumentIndexWithName(name);
  TORCH_CHECK_VALUE(index.has_value(), this->name(), " has no argument '", name,
                    "'; the schema is ", schema());
  return *index;
}

const c10::IValue& Call::argument(std::string_view name) const {
  return arguments()[index_of(name)];
}

void Call::set_argument(std::string_view name, c10::IValue value) {
  mutable_arguments()[index_of(name)] = std::move(value);
}

template <typename PassOn>
void Call::answer_by(const PassOn& pass) {
  TORCH_CHECK(!arguments_consumed_, name(),
              ": the call has used up its arguments, so it cannot proceed again; ",
              "use run() for a call that may fail or be repeated");
  arguments_consumed_ = true;
  const size_t base = stack_->size() - schema().arguments().size();
  try {
    pass();
  } catch (...) {
    // Restore the stack's size, because a handler that catches this may still set results.
    stack_->resize(base + schema().arguments().size());
    throw;
  }
  answered_ = true;
}

void Call::proceed() {
  answer_by([&] { pass_on(*stack_, changed_); });
}

void Call::redispatch(c10::DispatchKeySet keys) {
  answer_by([&] { pass_on_at(keys, *stack_); });
}

// Modes and wrapper tensors run at BackendSelect, so a call that has yet to pass that key keeps it.
void Call::pass_on_at(c10::DispatchKeySet keys, Values& stack) const {
  constexpr c10::DispatchKey kHook = c10::DispatchKey::BackendSelect;
  redispatch_at(op(), keys_.has(kHook) ? keys.add(kHook) : keys, stack);
}

Values Call::run(c10::DispatchKeySet keys, Values arguments) const {
  complete_arguments(schema(), arguments);
  pass_on_at(keys, arguments);
  return arguments;
}

Values Call::run(Values arguments) const {
  complete_arguments(schema(), arguments);
  pass_on(arguments, true);
  return arguments;
}

void Call::set_results(Values results) {
  check_results(schema(), results);
  protect_autograd_history(schema(), results);
  stack_->resize(stack_->size() - (answered_ ? results.size() : schema().arguments().size()));
  std::ranges::move(results, std::back_inserter(*stack_));
  arguments_consumed_ = answered_ = true;
}

std::span<const c10::IValue> Call::results() const {
  TORCH_CHECK(answered_, name(), ": the call has no results yet; call proceed() first");
  return std::span(*stack_).last(schema().returns().size());
}

}  // namespace torchtap
