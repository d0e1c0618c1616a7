// Where torch's composite operators would take another path for this device than for the CPU, and
// so give other bits or ask for a kernel that the CPU lacks.

#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/linear.h>

#include "registry.h"

namespace sim {
namespace {

at::Tensor gru_cell(const at::Tensor& input, const at::Tensor& hidden,
                    const at::Tensor& input_weight, const at::Tensor& hidden_weight,
                    const std::optional<at::Tensor>& input_bias,
                    const std::optional<at::Tensor>& hidden_bias) {
  const auto from_input = at::linear(input, input_weight, input_bias).unsafe_chunk(3, 1);
  const auto from_hidden = at::linear(hidden, hidden_weight, hidden_bias).unsafe_chunk(3, 1);
  const at::Tensor reset = from_hidden[0].add_(from_input[0]).sigmoid_();
  const at::Tensor update = from_hidden[1].add_(from_input[1]).sigmoid_();
  const at::Tensor candidate = from_input[2].add(from_hidden[2].mul_(reset)).tanh_();
  return hidden.sub(candidate).mul_(update).add_(candidate);
}

}  // namespace

void register_composites() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(
      &at::native::_fused_sdp_choice_cpp);
  static auto* const above_autograd = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::AutogradPrivateUse1, __FILE__, __LINE__);
  above_autograd->impl("gru_cell", torch::CppFunction(&gru_cell));
  implement("aten::gru_cell", torch::CppFunction(&gru_cell));
}

}  // namespace sim
