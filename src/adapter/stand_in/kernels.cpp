// A kernel here only has to give results that let the composite around it carry on. Their shapes
// come from the operator's meta kernel. Small tensors also get their values, from the CPU's kernel,
// because composites check values that they have computed: `normal` tests `std.min() >= 0`. Large
// ones stay untouched zeros, so a large model costs no more than a small one.
#include "adapter/stand_in/kernels.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "adapter/compat/torch_internals.h"

namespace torchtap::adapter::stand_in {
namespace {

// In elements. Beyond the second, an operator without a meta kernel is not run at all.
constexpr int64_t kSmallTensor = int64_t{1} << 16;
constexpr int64_t kLargestComputed = int64_t{1} << 27;

bool is_ours(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == device().type();
}

at::Tensor host_alias(const at::Tensor& tensor) {
  if (!is_ours(tensor)) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       tensor.options().device(at::kCPU));
}

// An expanded tensor cannot be written, and holds the zeros that it would be given anyway.
void copy_values(const at::Tensor& from, const at::Tensor& to) {
  const bool is_expanded = std::ranges::count(to.strides(), 0) > 0;
  if (from.is_meta() || to.is_meta() || is_expanded || to.numel() > kSmallTensor) return;
  host_alias(to).copy_(host_alias(from));
}

at::Tensor copy_to(const at::Tensor& tensor, c10::Device target) {
  at::Tensor copy =
      at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(target));
  if (target.is_cpu()) std::memset(copy.data_ptr(), 0, copy.storage().nbytes());
  copy_values(tensor, copy);
  return copy;
}

// `value` with `change` applied to each tensor in it.
c10::IValue map_tensors(const c10::IValue& value, const auto& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList items(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) items.push_back(map_tensors(item, change));
  return items;
}

// One run of an operator on copies of its arguments, on the CPU or as meta tensors.
class Attempt {
 public:
  Attempt(const c10::OperatorHandle& op, const c10::Stack& arguments, c10::Device target) {
    for (size_t index = 0; index < arguments.size(); ++index) {
      const c10::IValue& argument = arguments[index];
      if (argument.isDevice()) {
        const bool ours = argument.toDevice().type() == device().type();
        if (!ours) result_device_ = argument.toDevice();
        results_.emplace_back(ours ? target : argument.toDevice());
        continue;
      }
      results_.push_back(map_tensors(argument, [&](const at::Tensor& tensor) {
        if (!is_ours(tensor)) return tensor;
        copies_.push_back(
            {tensor, copy_to(tensor, target), is_written(op.schema().arguments()[index])});
        return copies_.back().copy;
      }));
    }
    op.callBoxed(results_);
  }

  const c10::Stack& results() const { return results_; }

  // Updates the arguments that the operator writes, and returns its results on the stand-in.
  c10::Stack adopt() const {
    for (const auto& [original, copy, written] : copies_) {
      if (!written) continue;
      if (original.sizes() != copy.sizes()) original.resize_(copy.sizes());
      copy_values(copy, original);
    }
    c10::Stack adopted;
    for (const c10::IValue& result : results_) {
      adopted.push_back(map_tensors(result, [&](const at::Tensor& tensor) {
        for (const auto& [original, copy, written] : copies_) {
          if (copy.is_same(tensor)) return original;
        }
        TORCH_CHECK(
            tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
            "its result is not a dense tensor");
        return copy_to(tensor, result_device_);
      }));
    }
    return adopted;
  }

 private:
  struct Copy {
    at::Tensor original;
    at::Tensor copy;
    bool written;
  };

  std::vector<Copy> copies_;
  c10::Stack results_;
  c10::Device result_device_ = device();
};

int64_t largest_tensor(const c10::Stack& values) {
  int64_t largest = 0;
  for (const c10::IValue& value : values) {
    map_tensors(value, [&](const at::Tensor& tensor) {
      largest = std::max(largest, tensor.numel());
      return tensor;
    });
  }
  return largest;
}

c10::Stack compute(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  const auto attempt = [&](c10::Device target) -> std::optional<Attempt> {
    try {
      return Attempt(op, arguments, target);
    } catch (const std::exception&) {
      return std::nullopt;
    }
  };
  const int64_t size = largest_tensor(arguments);
  const std::optional<Attempt> shapes = attempt(at::kMeta);
  const bool affordable = shapes ? std::max(size, largest_tensor(shapes->results())) <= kSmallTensor
                                 : size <= kLargestComputed;
  const std::optional<Attempt> values = affordable ? attempt(at::kCPU) : std::nullopt;
  if (values) return values->adopt();
  if (shapes) return shapes->adopt();

  // Some backward operators exist only for other devices. A gradient has its tensor's shape.
  const c10::FunctionSchema& schema = op.schema();
  const std::optional<int> self = schema.argumentIndexWithName("self");
  TORCH_CHECK(self && schema.name().ends_with("_backward") && schema.returns().size() == 1,
              "neither meta tensors nor the CPU give the results of ", op.operator_name());
  return {copy_to(arguments[*self].toTensor(), device())};
}

at::Tensor allocate(const c10::Stack& arguments, bool strided) {
  // Both operators take the sizes, then `empty_strided` the strides, and then the dtype.
  const std::vector<int64_t> sizes = arguments[0].toIntVector();
  const at::ScalarType dtype = arguments[strided ? 2 : 1].toOptional<at::ScalarType>().value_or(
      c10::get_default_dtype_as_scalartype());
  const c10::DispatchKeySet keys(dispatch_key());
  if (strided) {
    return at::detail::empty_strided_generic(sizes, arguments[1].toIntVector(), &allocator(), keys,
                                             dtype);
  }
  return at::detail::empty_generic(sizes, &allocator(), keys, dtype,
                                   arguments.back().toOptional<at::MemoryFormat>());
}

// The CPU's kernels for views, `resize_` and `set_` change only metadata, on any device.
bool changes_only_metadata(const c10::OperatorHandle& op) {
  const auto& returns = op.schema().returns();
  return op.hasTag(at::Tag::inplace_view) || (!returns.empty() && is_viewed(returns[0]));
}

c10::OperatorHandle find_op(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

}  // namespace

void run_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  const at::DisableRecordFunctionGuard unrecorded;
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  if (changes_only_metadata(op)) {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    return;
  }
  c10::Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  c10::Stack results;
  const auto& [name, overload] = op.operator_name();
  if (name == "aten::empty_strided" || (name == "aten::empty" && overload == "memory_format")) {
    results = {allocate(arguments, name == "aten::empty_strided")};
  } else if (name == "aten::_copy_from") {
    copy_values(arguments[0].toTensor(), arguments[1].toTensor());
    results = {arguments[1]};
  } else if (name == "aten::convolution_overrideable") {
    results = compute(find_op("aten::convolution"), arguments);
  } else if (name == "aten::convolution_backward_overrideable") {
    // `convolution_backward` also takes the sizes of the bias, after the three tensors.
    const std::vector<int64_t> bias_sizes{arguments[0].toTensor().size(1)};
    arguments.emplace(arguments.begin() + 3, bias_sizes);
    results = compute(find_op("aten::convolution_backward"), arguments);
  } else {
    results = compute(op, arguments);
  }
  stack->insert(stack->end(), results.begin(), results.end());
}

}  // namespace torchtap::adapter::stand_in
