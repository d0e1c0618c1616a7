#include "torchtap/call.h"

#include <iterator>
#include <utility>

#include "adapter/compat/torch_tables.h"
#include "adapter/intercept/schema.h"

namespace torchtap {

using namespace adapter;

namespace {

// An autograd kernel above overwrites the history of what it gets back. If that is the argument of
// an operator that is made the identity, or a parameter, it gets an alias instead.
void shield_history(const c10::FunctionSchema& schema, Values& results) {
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
  TORCH_CHECK(!spent_, name(), ": the call has used up its arguments; copy them before proceed(), ",
              "or use run()");
  return std::span(*stack_).last(schema().arguments().size());
}

std::span<c10::IValue> Call::mutable_arguments() {
  const size_t count = arguments().size();
  changed_ = true;
  return std::span(*stack_).last(count);
}

size_t Call::index_of(std::string_view name) const {
  const std::optional<int> index = schema().argumentIndexWithName(name);
  TORCH_CHECK_VALUE(index.has_value(), this->name(), " has no argument '", name, "'; follow ",
                    schema());
  return *index;
}

const c10::IValue& Call::argument(std::string_view name) const {
  return arguments()[index_of(name)];
}

void Call::set_argument(std::string_view name, c10::IValue value) {
  mutable_arguments()[index_of(name)] = std::move(value);
}

void Call::proceed() {
  TORCH_CHECK(!spent_, name(), ": the call has used up its arguments, so it cannot go on again; ",
              "use run() for a call that may fail or be repeated");
  spent_ = true;
  const size_t base = stack_->size() - schema().arguments().size();
  try {
    pass_on(*stack_, changed_);
  } catch (...) {
    // A handler that catches this may still give results.
    stack_->resize(base + schema().arguments().size());
    throw;
  }
  answered_ = true;
}

Values Call::run(Values arguments) const {
  complete_arguments(schema(), arguments);
  pass_on(arguments, true);
  return arguments;
}

void Call::set_results(Values results) {
  check_results(schema(), results);
  shield_history(schema(), results);
  stack_->resize(stack_->size() - (answered_ ? results.size() : schema().arguments().size()));
  std::ranges::move(results, std::back_inserter(*stack_));
  spent_ = answered_ = true;
}

std::span<const c10::IValue> Call::results() const {
  TORCH_CHECK(answered_, name(), ": the call has no results yet; call proceed() first");
  return std::span(*stack_).last(schema().returns().size());
}

}  // namespace torchtap
