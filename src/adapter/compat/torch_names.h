// The names that the adapter uses from torch's private parts: profiler ranges, files, functions,
// attributes, operators and the dispatcher's own wording. Code looks a name up by its *role*.
//
// No compiler notices when torch renames one of these, and the trace would silently lose a fact. So
// each role has a *canary*, a check that looks for the name in the real torch before an adapter is
// first used. The canaries are in python/torchtap/_adapter/canaries, and a role without one fails
// the self-test. The Python code reads the few names that it needs from this table too.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "base/layers.h"

namespace torchtap::adapter {

struct TorchName {
  std::string_view role;  // Several names may share a role.
  std::string_view text;  // A `*` at either end stands for any text.

  constexpr std::string_view literal() const {
    const size_t start = text.starts_with('*') ? 1 : 0;
    return text.substr(start, text.size() - start - (text.ends_with('*') ? 1 : 0));
  }

  constexpr bool matches(std::string_view name) const {
    if (text.starts_with('*')) {
      return text.ends_with('*') ? name.find(literal()) != std::string_view::npos
                                 : name.ends_with(literal());
    }
    return text.ends_with('*') ? name.starts_with(literal()) : name == text;
  }
};

inline constexpr auto kTorchNames = std::to_array<TorchName>({
    // How the dispatcher describes operators, kernels and the slots of its table.
    {"dispatcher.built_in", "*ATen/RegisterSchema.cpp*"},
    {"dispatcher.kernel_source", "registered at *"},
    {"dispatcher.generated_autograd", "*/generated/VariableType*"},
    {"dispatcher.generated_in_place", "*/generated/ADInplaceOrViewType*"},
    {"dispatcher.generated_cpu", "*ATen/RegisterCPU*"},
    {"dispatcher.composite", "math kernel"},
    {"dispatcher.nested_composite", "nested kernel"},
    {"dispatcher.batched_composite", "batched kernel"},
    {"dispatcher.explicit_composite", "default backend kernel"},
    {"dispatcher.fallback", "backend fallback"},
    {"dispatcher.ambiguous", "ambiguous autogradother"},

    // The ranges that autograd's engine opens, and its nodes.
    {"autograd.node_range", "autograd::engine::evaluate_function: *"},
    {"autograd.accumulate_node", "torch::autograd::AccumulateGrad"},
    {"autograd.grad_wrapper_type", "N2at9functorch13TensorWrapperE"},

    // Operators whose results are uninitialised memory.
    {"op.allocates", "aten::empty*"},
    {"op.allocates", "aten::new_empty*"},
    {"op.allocates", "aten::_empty_*"},
    {"op.allocates", "aten::resize_"},
    {"op.allocates", "aten::resize_as_"},
    // Views and queries whose schemas do not say that they touch no value.
    {"op.keeps_values", "aten::sym_*"},
    {"op.keeps_values", "aten::_unsafe_view"},
    {"op.keeps_values", "aten::unsafe_split"},
    {"op.keeps_values", "aten::unsafe_split_with_sizes"},
    {"op.keeps_values", "aten::detach_"},
    {"op.keeps_values", "aten::requires_grad_"},
    {"op.keeps_values", "aten::record_stream"},
    {"op.keeps_values", "aten::is_same_size"},
    {"op.keeps_values", "aten::is_set_to"},
    {"op.keeps_values", "aten::is_pinned"},
    {"op.keeps_values", "aten::is_coalesced"},
    {"op.keeps_values", "aten::_coalesced_"},
    {"op.keeps_values", "aten::_nnz"},
    {"op.keeps_values", "aten::sparse_dim"},
    {"op.keeps_values", "aten::dense_dim"},
    {"op.keeps_values", "aten::_has_same_storage_numel"},
    {"op.keeps_values", "aten::_nested_tensor_size"},
    {"op.keeps_values", "aten::_nested_tensor_strides"},
    {"op.keeps_values", "aten::_nested_tensor_storage_offsets"},
    {"op.keeps_values", "aten::_assert_tensor_metadata"},
    // In-place operators that do not read what they overwrite.
    {"op.overwrites_self", "aten::copy_"},
    {"op.overwrites_self", "aten::fill_"},
    {"op.overwrites_self", "aten::zero_"},
    {"op.overwrites_self", "aten::uniform_"},
    {"op.overwrites_self", "aten::normal_"},
    {"op.overwrites_self", "aten::bernoulli_"},
    {"op.overwrites_self", "aten::random_"},
    {"op.overwrites_self", "aten::exponential_"},
    {"op.overwrites_self", "aten::geometric_"},
    {"op.overwrites_self", "aten::cauchy_"},
    {"op.overwrites_self", "aten::log_normal_"},
    {"op.overwrites_self", "aten::_foreach_copy_"},
    {"op.overwrites_self", "aten::_foreach_zero_"},
    // Operators that may touch little of their first argument. See Indexing in operator_traits.h.
    {"op.gathers", "aten::index"},
    {"op.gathers", "aten::_unsafe_index"},
    {"op.gathers", "aten::index_select"},
    {"op.gathers", "aten::gather"},
    {"op.gathers", "aten::take"},
    {"op.gathers", "aten::embedding"},
    {"op.gathers", "aten::masked_select"},
    {"op.gathers", "aten::narrow_copy"},
    {"op.gathers", "aten::select_copy"},
    {"op.gathers", "aten::slice_copy"},
    {"op.gathers", "aten::diagonal_copy"},
    {"op.gathers", "aten::as_strided_copy"},
    {"op.touches_slices", "aten::index_copy_"},
    {"op.touches_slices", "aten::index_fill_"},
    {"op.touches_slices", "aten::index_add_"},
    {"op.touches_slices", "aten::index_reduce_"},
    {"op.touches_rows", "aten::_embedding_bag"},
    {"op.touches_rows", "aten::_embedding_bag_forward_only"},
    {"op.touches_rows", "aten::embedding_renorm_"},
    {"op.touches_by_list", "aten::index_put_"},
    {"op.touches_by_list", "aten::_index_put_impl_"},
    {"op.touches_elements", "aten::scatter_"},
    {"op.touches_elements", "aten::scatter_add_"},
    {"op.touches_elements", "aten::scatter_reduce_"},
    {"op.touches_flat", "aten::put_"},
    // Those of them that do not read what they replace, unless an argument says to accumulate.
    {"op.overwrites_part", "aten::index_copy_"},
    {"op.overwrites_part", "aten::index_fill_"},
    {"op.overwrites_part", "aten::index_put_"},
    {"op.overwrites_part", "aten::_index_put_impl_"},
    {"op.overwrites_part", "aten::scatter_"},
    {"op.overwrites_part", "aten::put_"},
    // Its result is a file's memory.
    {"op.maps_file", "aten::from_file"},
    // Operators whose results after the first are workspaces, or are filled only for some
    // arguments.
    {"op.returns_scratch", "aten::_embedding_bag*"},
    {"op.returns_scratch", "aten::_scaled_dot_product*"},
    {"op.returns_scratch", "aten::mkldnn_rnn_layer"},
    {"op.returns_scratch", "aten::_cudnn_rnn"},
    {"op.returns_scratch", "aten::miopen_rnn"},
    {"op.returns_scratch", "aten::cudnn_batch_norm"},
    {"op.returns_scratch", "aten::_batch_norm_with_update"},
    {"op.returns_scratch", "aten::_batch_norm_no_update"},
    {"op.returns_scratch", "aten::_ctc_loss"},
    {"op.returns_scratch", "aten::_flash_attention_forward"},
    {"op.returns_scratch", "aten::_efficient_attention_forward"},
    {"op.returns_scratch", "aten::_thnn_fused_lstm_cell"},
    {"op.returns_scratch", "aten::_thnn_fused_gru_cell"},
    {"op.returns_scratch", "aten::log_sigmoid_forward"},
    {"op.returns_scratch", "aten::_linalg_svd"},
    {"op.returns_scratch", "aten::_linalg_eigh"},
    {"op.returns_scratch", "aten::_linalg_det"},
    {"op.returns_scratch", "aten::_linalg_slogdet"},
    {"op.returns_scratch", "aten::linalg_lstsq"},
    // Operators that use only the shape and dtype of their first argument.
    {"op.takes_type_only", "*_like"},
    {"op.takes_type_only", "aten::new_*"},
    {"op.takes_type_only", "aten::_new_zeros_with_same_feature_meta"},
    // Operators that show values leaving torch. item() calls _local_scalar_dense. tolist() and
    // numpy() call only resolve_conj and resolve_neg.
    {"op.reads_out", "aten::_local_scalar_dense"},
    {"op.reads_out", "aten::resolve_neg"},
    // On a device, these end all its work if a floating-point argument is out of range.
    {"op.asserts_on_device", "aten::binary_cross_entropy"},
    {"op.asserts_on_device", "aten::_assert_async"},
    // These divide large tensors among all of torch's threads. Other pointwise operators have
    // shortcuts, as clone has for a transposed matrix.
    {"op.always_parallel", "aten::add"},
    {"op.always_parallel", "aten::add_"},
    {"op.always_parallel", "aten::mul"},
    {"op.always_parallel", "aten::mul_"},
    // torch.tensor() passes its newly filled tensor to this operator.
    {"op.wraps_data", "aten::lift_fresh"},
    // backward() creates the initial gradient of the loss with this operator.
    {"op.seeds_backward", "aten::ones_like"},
    // Batch norm updates its statistics, although its schemas do not mark them as written.
    {"op.batch_norm", "*batch_norm*"},
    {"op.backward", "*backward*"},
    {"argument.batch_norm_statistic", "running_*"},
    // Operators that indexing calls, and that have no public function of the same name.
    {"op.indexes", "aten::slice"},
    {"op.indexes", "aten::index"},

    {"distributed.namespace", "*c10d*"},
    // Later versions of torch also have wait_tensors.
    {"distributed.wait", "_c10d_functional::wait_tensor*"},
    // The default group is MODULE.WORLD.GROUP.
    {"distributed.module", "torch.distributed.distributed_c10d"},
    {"distributed.world", "_world"},
    {"distributed.default_group", "_default_pg"},
    {"distributed.default_group_name", "0"},
    {"distributed.gloo_type", "N4c10d16ProcessGroupGlooE"},
    {"distributed.group_argument", "process_group"},
    {"distributed.peer_argument", "dst"},
    {"distributed.peer_argument", "src"},
    {"distributed.point_to_point", "c10d::send"},
    {"distributed.point_to_point", "c10d::recv_*"},
    {"distributed.local_tensor", "_local_tensor"},

    // Python frames, with files relative to torch's folder.
    {"python.module_call", "_wrapped_call_impl"},
    {"python.module_children", "_modules"},
    {"python.module_parameters", "_parameters"},
    {"python.module_buffers", "_buffers"},
    // Parametrizations call their modules while they are being registered.
    {"python.parametrize_file", "nn/utils/parametrize.py"},
    // Pooling and `unique` dispatch to one of two functions, which these closure cells hold.
    {"python.dispatched_body", "if_false"},
    {"python.dispatched_body", "if_true"},
    {"python.backward_file", "autograd/__init__.py"},
    {"python.backward_function", "backward"},
    {"python.backward_function", "grad"},
    {"python.checkpoint_file", "utils/checkpoint.py"},
    {"python.checkpoint_function", "checkpoint"},
    {"python.control_flow_exception", "_StopRecomputationError"},
    // A tensor's storage is pickled from this method, within this public function for torch.save.
    {"python.reduce_function", "_reduce_ex_internal"},
    {"python.save_file", "serialization.py"},
    // The attributes that show the saved tensors of a node, and those of an autograd.Function.
    {"python.saved_attribute", "_raw_saved_*"},
    {"python.saved_by_function", "_raw_saved_tensors"},
    {"python.function_class", "_forward_cls"},
    {"python.storage_address", "_cdata"},
    {"python.optimizer_file", "optim/*"},
    {"python.optimizer_function", "step"},
    {"python.step_range", "Optimizer.step#*"},
    {"python.zero_grad_range", "Optimizer.zero_grad#*"},

    // torch.compile.
    {"compile.region_range", "Torch-Compiled Region*"},
    {"compile.backward_node", "CompiledFunctionBackward"},
    {"compile.compiler_file", "_dynamo/convert_frame.py"},
    {"compile.compiler_file", "_dynamo/backends/common.py"},
    {"compile.compiler_file", "_functorch/_aot_autograd/graph_compile.py"},
    {"compile.inductor_file", "_inductor/compile_fx.py"},
    // Its functions that run compiled code, with CUDA graphs or with frozen weights.
    {"compile.inductor_runner", "run"},
    {"compile.inductor_runner", "wrapper"},
    // Generated code is recognised by its file name for FX, and by its module for Inductor.
    {"compile.graph_file", "<eval_with_key>*"},
    {"compile.inductor_module", "torch._inductor.runtime.compile_tasks.*"},

    // The symbol of at::_ops::NAME::call is PREFIX, the length of NAME, NAME and SUFFIX.
    {"intercept.entry_prefix", "_ZN2at4_ops*"},
    {"intercept.entry_suffix", "4callE*"},
    // torch._C.DYNAMO.EVAL_FRAME.SETTER(callback) switches Dynamo off and on.
    {"intercept.dynamo", "_dynamo"},
    {"intercept.eval_frame", "eval_frame"},
    {"intercept.eval_frame_setter", "set_eval_frame"},
    // The frames within which an optimizer's step() and zero_grad() run.
    {"intercept.optimizer_file", "optim/optimizer.py"},
    {"intercept.optimizer_frame", "wrapper"},
    {"intercept.optimizer_frame", "zero_grad"},
    // The operators with which the constructor of torch.Tensor makes a tensor from sizes or data.
    {"intercept.constructs", "aten::empty"},
    {"intercept.constructs", "aten::empty_strided"},
    {"intercept.constructs", "aten::lift_fresh"},
    {"intercept.constructs", "aten::set_"},
    {"intercept.constructs", "aten::to"},
    {"intercept.constructs", "aten::_to_copy"},
    {"intercept.constructs", "aten::copy_"},
    // Fast paths, which do the work of other operators. See python/handlers/bypasses.cpp.
    {"intercept.fused_encoder", "aten::_transformer_encoder_layer_fwd"},
    {"intercept.gelu_argument", "use_gelu"},
    {"intercept.fused_heads", "aten::_native_multi_head_attention"},
    {"intercept.fused_attention", "aten::_scaled_dot_product_flash_attention*"},
    {"intercept.fused_attention", "aten::_scaled_dot_product_efficient_attention*"},
    {"intercept.fused_attention", "aten::_scaled_dot_product_cudnn_attention*"},
    {"intercept.fused_attention", "aten::_scaled_dot_product_fused_attention*"},
    {"intercept.fused_rnn", "aten::mkldnn_rnn_layer"},
    {"intercept.fused_rnn", "aten::_cudnn_rnn"},
    {"intercept.fused_rnn", "aten::miopen_rnn"},
    {"intercept.fused_optimizer", "aten::_fused_adam*"},
    {"intercept.fused_optimizer", "aten::_fused_adagrad*"},
    {"intercept.fused_optimizer", "aten::_fused_sgd*"},
    {"intercept.foreach", "aten::_foreach_*"},
});

// The names of one role. A role that is not in the table does not compile.
class TorchRole {
 public:
  consteval TorchRole(const char* role) {
    while (kTorchNames.at(first_).role != role) ++first_;
    for (end_ = first_; end_ < kTorchNames.size() && kTorchNames[end_].role == role;) ++end_;
  }

  constexpr const TorchName* begin() const { return kTorchNames.data() + first_; }
  constexpr const TorchName* end() const { return kTorchNames.data() + end_; }

 private:
  size_t first_ = 0;
  size_t end_ = 0;
};

constexpr bool is_torch_name(TorchRole role, std::string_view name) {
  return std::ranges::any_of(role, [name](const TorchName& known) { return known.matches(name); });
}

// The name of a role that has only one, without any `*`.
constexpr std::string_view torch_name(TorchRole role) { return role.begin()->literal(); }

// As torch_name(), but null-terminated. The name must have no `*`.
constexpr const char* torch_name_c_str(TorchRole role) { return role.begin()->text.data(); }

}  // namespace torchtap::adapter
