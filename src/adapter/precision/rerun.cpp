#include "adapter/precision/rerun.h"

#include <algorithm>
#include <string_view>

#include "adapter/compat/torch_internals.h"
#include "adapter/intercept/silent_warnings.h"
#include "torchtap/tree.h"
#include "torchtap/wrapper.h"

namespace torchtap::adapter {
namespace {

bool is_inexact(c10::ScalarType dtype) {
  return c10::isFloatingType(dtype) || c10::isComplexType(dtype);
}

bool is_number(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

bool is_dtype(const c10::Argument& formal, const c10::IValue& value) {
  return value.isInt() && kind_of(formal) == c10::TypeKind::ScalarTypeType;
}

bool is_plain(const at::Tensor& tensor) {
  return wrapper_of(tensor) == nullptr && tensor.layout() == c10::kStrided && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.is_meta() && tensor.has_storage() &&
         !tensor._is_zerotensor() && !tensor.key_set().has(c10::DispatchKey::Python);
}

// Attention is tagged as random because of its dropout, which is usually off.
bool is_random(const Call& call) {
  if (call.op().hasTag(at::Tag::nondeterministic_bitwise)) return true;
  if (!call.op().hasTag(at::Tag::nondeterministic_seeded)) return false;
  if (!call.schema().argumentIndexWithName("dropout_p")) return true;
  const c10::IValue& rate = call.argument("dropout_p");
  return !rate.isDouble() || rate.toDouble() != 0;
}

// Operators that leave their results uninitialised, or depend on their arguments' memory layout.
bool is_about_memory(std::string_view name) {
  constexpr std::string_view kParts[] = {"empty", "resize",        "as_strided",
                                         "view",  "record_stream", "pin_memory"};
  return name == "aten::set_" || std::ranges::any_of(kParts, [&](std::string_view part) {
           return name.find(part) != std::string_view::npos;
         });
}

// The tensors among the arguments that the schema marks as written.
std::vector<at::Tensor> written_tensors(const c10::FunctionSchema& schema,
                                        std::span<const c10::IValue> arguments) {
  Values written;
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (is_written(schema.arguments()[index])) written.push_back(arguments[index]);
  }
  return tensors_in(written);
}

Values widen_arguments(const Call& call, c10::ScalarType wide, const Widen& widen) {
  Values arguments = map_tensors(call.arguments(), [&](const at::Tensor& tensor) {
    // Even float64 is copied, because batch norm writes to arguments that its schema does not mark.
    return is_number(tensor) ? tensor : widen(tensor, widened(tensor.scalar_type(), wide));
  });
  for (size_t index = 0; index < arguments.size(); ++index) {
    const c10::Argument& formal = call.schema().arguments()[index];
    c10::IValue& value = arguments[index];
    if (is_dtype(formal, value)) value = widened(value.toScalarType(), wide);
    if (formal.name() == "half_to_float") value = false;
  }
  return arguments;
}

}  // namespace

bool can_rerun(const Call& call) {
  const c10::FunctionSchema& schema = call.schema();
  if (!schema.name().starts_with("aten::") || is_about_memory(schema.name()) ||
      std::ranges::any_of(schema.returns(), is_viewed) || call.op().hasTag(at::Tag::inplace_view) ||
      is_random(call)) {
    return false;
  }
  const std::vector<at::Tensor> tensors = tensors_in(call.arguments());
  return std::ranges::all_of(tensors, is_plain) &&
         std::ranges::any_of(tensors, [](const at::Tensor& tensor) {
           return is_inexact(tensor.scalar_type()) && !is_number(tensor);
         });
}

c10::ScalarType narrowest_float(const Call& call) {
  c10::ScalarType narrowest = c10::kDouble;
  const auto consider = [&](c10::ScalarType dtype) {
    const c10::ScalarType real = c10::toRealValueType(dtype);
    if (is_inexact(dtype) && c10::elementSize(real) < c10::elementSize(narrowest)) narrowest = real;
  };
  const std::span<const c10::IValue> arguments = call.arguments();
  for (const at::Tensor& tensor : tensors_in(arguments)) consider(tensor.scalar_type());
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (is_dtype(call.schema().arguments()[index], arguments[index])) {
      consider(arguments[index].toScalarType());
    }
  }
  return narrowest;
}

c10::ScalarType widened(c10::ScalarType dtype, c10::ScalarType wide) {
  if (!is_inexact(dtype)) return dtype;
  if (c10::elementSize(c10::toRealValueType(dtype)) >= c10::elementSize(wide)) return dtype;
  return c10::isComplexType(dtype) ? c10::toComplexType(wide) : wide;
}

std::optional<std::vector<Outcome>> answer_and_rerun(Call& call, c10::ScalarType wide,
                                                     const Widen& widen) {
  const c10::FunctionSchema& schema = call.schema();
  std::optional<Values> wide_arguments;
  try {
    const OwnCalls own;
    const SilentWarnings silent;
    wide_arguments = widen_arguments(call, wide, widen);
  } catch (const c10::Error&) {
    wide_arguments.reset();  // The device does not support the dtype, or is out of memory.
  }
  std::vector<at::Tensor> actual = written_tensors(schema, call.arguments());
  call.proceed();
  if (!wide_arguments) return std::nullopt;

  std::vector<at::Tensor> exact = written_tensors(schema, *wide_arguments);
  Values wide_results;
  try {
    const OwnCalls own;
    const SilentWarnings silent;  // The first run has already given any warnings.
    wide_results = call.run(std::move(*wide_arguments));
  } catch (const c10::Error&) {
    return std::nullopt;
  }
  for (size_t index = 0; index < wide_results.size(); ++index) {
    if (is_written(schema.returns()[index])) continue;
    const auto first = tensors_in(call.results().subspan(index, 1));
    const auto second = tensors_in(std::span(wide_results).subspan(index, 1));
    if (first.size() != second.size()) continue;
    actual.insert(actual.end(), first.begin(), first.end());
    exact.insert(exact.end(), second.begin(), second.end());
  }

  std::vector<Outcome> outcomes;
  for (size_t index = 0; index < actual.size(); ++index) {
    if (is_plain(actual[index]) && is_plain(exact[index]) && actual[index].numel() > 0 &&
        actual[index].sizes() == exact[index].sizes()) {
      outcomes.push_back({actual[index], exact[index]});
    }
  }
  return outcomes;
}

}  // namespace torchtap::adapter
