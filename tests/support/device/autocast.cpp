// Autocast for the common operators, with the CPU's choice of precision for each.

#include <ATen/core/dispatch/Dispatcher.h>

#include "memory.h"
#include "registry.h"

// From ATen/autocast_mode.h, which includes every operator's header and so is slow to compile.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace sim {
namespace {

constexpr auto kAutocastKey = c10::DispatchKey::AutocastPrivateUse1;

void call_in(c10::ScalarType dtype, const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocastKey);
  for (size_t i = stack->size() - op.schema().arguments().size(); i < stack->size(); ++i) {
    c10::IValue& argument = (*stack)[i];
    if (argument.isTensor()) {
      argument = at::autocast::cached_cast(dtype, argument.toTensor(), kDeviceType);
    }
  }
  op.callBoxed(stack);
}

void call_in_low_precision(const c10::OperatorHandle& op, c10::Stack* stack) {
  call_in(at::autocast::get_autocast_dtype(kDeviceType), op, stack);
}

void call_in_float32(const c10::OperatorHandle& op, c10::Stack* stack) {
  call_in(at::kFloat, op, stack);
}

}  // namespace

void register_autocast() {
  using torch::CppFunction;
  using torch::Library;
  static auto* const others = new Library(Library::IMPL, "_", kAutocastKey, __FILE__, __LINE__);
  others->fallback(CppFunction::makeFallthrough());
  static auto* const aten = new Library(Library::IMPL, "aten", kAutocastKey, __FILE__, __LINE__);
  for (const char* name : {"addmm", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "linear",
                           "matmul", "mm", "scaled_dot_product_attention"}) {
    aten->impl(name, CppFunction::makeFromBoxedFunction<&call_in_low_precision>());
  }
  for (const char* name : {"binary_cross_entropy", "binary_cross_entropy_with_logits", "cdist",
                           "cross_entropy_loss", "kl_div", "l1_loss", "mse_loss", "nll_loss"}) {
    aten->impl(name, CppFunction::makeFromBoxedFunction<&call_in_float32>());
  }
}

}  // namespace sim
