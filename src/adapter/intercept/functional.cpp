#include "torchtap/functional.h"

#include <ATen/FunctionalTensorWrapper.h>

#include <algorithm>
#include <utility>

#include "adapter/intercept/names.h"
#include "adapter/intercept/schema.h"
#include "torchtap/tree.h"

namespace torchtap {

using namespace adapter;

namespace {

namespace functional = at::functionalization::impl;

std::vector<size_t> written_arguments(const c10::FunctionSchema& schema) {
  std::vector<size_t> indices;
  for (size_t index = 0; index < schema.arguments().size(); ++index) {
    if (is_written(schema.arguments()[index])) indices.push_back(index);
  }
  return indices;
}

void require_supported(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const auto require = [&](bool holds, const char* complaint) {
    TORCH_CHECK_VALUE(holds, "functional variant: ", schema, " ", complaint);
  };
  require(schema.is_mutable(), "mutates nothing; mark what it writes to as Tensor(a!)");
  require(!op.hasKernelForDispatchKey(c10::DispatchKey::Functionalize),
          "can be functionalized already; it needs no variant");
  for (const c10::Argument& argument : schema.arguments()) {
    require(!is_written(argument) || argument.type()->isSubtypeOf(*c10::OptionalType::ofTensor()),
            "mutates a list, which is not supported; take Tensor(a!) or Tensor(a!)? arguments");
  }
  require(std::ranges::none_of(schema.returns(), is_viewed),
          "returns a view, which is not supported; return a copy");
}

std::string pure_schema(const c10::OperatorHandle& op) {
  require_supported(op);
  const c10::FunctionSchema& schema = op.schema();
  std::vector<c10::Argument> arguments;
  std::vector<c10::Argument> returns;
  for (const c10::Argument& old : schema.arguments()) {
    arguments.emplace_back(old.name(), old.type(), old.real_type(), old.N(), old.default_value(),
                           old.kwarg_only());
  }
  const auto add_return = [&](const c10::Argument& old) {
    returns.emplace_back("", old.type(), old.real_type());
  };
  std::ranges::for_each(schema.returns(), add_return);
  for (const size_t index : written_arguments(schema)) add_return(schema.arguments()[index]);
  const std::string name = schema.name() + (schema.name().ends_with('_') ? "" : "_") + "functional";
  return c10::str(
      c10::FunctionSchema(name, schema.overload_name(), std::move(arguments), std::move(returns)));
}

void run_on_copies(const std::string& mutating, Call& call) {
  const c10::OperatorHandle op = operator_named(mutating);
  Values stack(call.arguments().begin(), call.arguments().end());
  Values copies;
  for (const size_t index : written_arguments(op.schema())) {
    if (stack[index].isTensor()) stack[index] = stack[index].toTensor().clone();
    copies.push_back(stack[index]);
  }
  op.callBoxed(stack);
  // A pure operator must not return the same tensor twice, and the copies are returned below.
  for (size_t index = 0; index < stack.size(); ++index) {
    if (is_written(op.schema().returns()[index]) && stack[index].isTensor()) {
      stack[index] = stack[index].toTensor().clone();
    }
  }
  stack.insert(stack.end(), copies.begin(), copies.end());
  call.set_results(std::move(stack));
}

void functionalize(const Definition& pure, Call& call) {
  const c10::FunctionSchema& schema = call.schema();
  const std::span<const c10::IValue> arguments = call.arguments();
  const std::vector<size_t> written = written_arguments(schema);
  const auto is_functional = [](const at::Tensor& tensor) {
    return functional::isFunctionalTensor(tensor);
  };
  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::Functionalize);
  if (std::ranges::none_of(tensors_in(arguments), is_functional)) {
    call.set_results(call_operator(call.name(), {arguments.begin(), arguments.end()}));
    return;
  }
  for (const size_t index : written) {
    TORCH_CHECK(std::ranges::all_of(tensors_in(arguments.subspan(index, 1)), is_functional),
                call.name(), ": '", schema.arguments()[index].name(),
                "' is mutated but comes from outside functionalize(); pass it in as an argument");
  }

  Values results = pure(map_tensors(arguments, [&](const at::Tensor& tensor) {
    if (!is_functional(tensor)) return tensor;
    functional::sync(tensor);
    return functional::from_functional_tensor(tensor);
  }));
  const size_t count = schema.returns().size();
  for (size_t position = 0; position < written.size(); ++position) {
    for (const at::Tensor& target : tensors_in(arguments.subspan(written[position], 1))) {
      functional::replace_(target, results[count + position].toTensor());
      functional::commit_update(target);
      functional::sync(target);
    }
  }
  results = map_tensors(std::span(results).first(count), [](const at::Tensor& tensor) {
    return functional::to_functional_tensor(tensor);
  });
  for (size_t index = 0; index < count; ++index) {
    if (const auto source = aliased_argument(schema, index)) results[index] = arguments[*source];
  }
  call.set_results(std::move(results));
}

}  // namespace

FunctionalVariant::FunctionalVariant(std::string_view op)
    : pure_(pure_schema(operator_named(op)),
            [mutating = std::string(op)](Call& call) { run_on_copies(mutating, call); }),
      functionalize_(op, c10::DispatchKey::Functionalize,
                     [pure = pure_](Call& call) { functionalize(pure, call); }) {}

std::string FunctionalVariant::name() const { return c10::toString(pure_.op().operator_name()); }

}  // namespace torchtap
