#include "record/operator_traits.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "trace/format.h"

namespace torchtap {
namespace {

bool among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// Views and questions whose schemas do not say so.
bool touches_no_value(std::string_view name) {
  return name.starts_with("sym_") ||
         among(name, {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "detach_",
                      "requires_grad_", "record_stream", "is_same_size", "is_set_to", "is_pinned",
                      "is_coalesced", "_coalesced_", "_nnz", "sparse_dim", "dense_dim",
                      "_has_same_storage_numel", "_nested_tensor_size", "_nested_tensor_strides",
                      "_nested_tensor_storage_offsets", "_assert_tensor_metadata"});
}

bool overwrites_self(std::string_view name) {
  return among(name, {"copy_", "fill_", "zero_", "uniform_", "normal_", "bernoulli_", "random_",
                      "exponential_", "geometric_", "cauchy_", "log_normal_", "_foreach_copy_",
                      "_foreach_zero_"});
}

// Workspaces, and results that a kernel fills only for some arguments.
bool returns_scratch(std::string_view name) {
  return name.starts_with("_embedding_bag") || name.starts_with("_scaled_dot_product") ||
         among(name,
               {"mkldnn_rnn_layer", "_cudnn_rnn", "miopen_rnn", "cudnn_batch_norm",
                "_batch_norm_with_update", "_batch_norm_no_update", "_ctc_loss",
                "_flash_attention_forward", "_efficient_attention_forward", "_thnn_fused_lstm_cell",
                "_thnn_fused_gru_cell", "log_sigmoid_forward", "_linalg_svd", "_linalg_eigh",
                "_linalg_det", "_linalg_slogdet", "linalg_lstsq"});
}

}  // namespace

OperatorTraits::OperatorTraits(const c10::OperatorHandle& handle,
                               const c10::FunctionSchema& schema) {
  const std::string_view full = schema.name();
  const std::string_view space = full.substr(0, full.find("::"));
  // The lists of names are of aten's operators.
  const std::string_view name = space == "aten" ? full.substr(space.size() + 2) : "";

  allocates = name.starts_with("empty") || name.starts_with("new_empty") ||
              name.starts_with("_empty_") || name == "resize_" || name == "resize_as_";
  completes = name == "lift_fresh" || full == "_c10d_functional::wait_tensor";
  has_scratch = returns_scratch(name);
  seeds_backward = name == "ones_like";
  draws = handle.hasTag(at::Tag::nondeterministic_seeded);
  if (name == "lift_fresh") flags |= kOperatorTakesIn;
  // tolist() and numpy() call no more than resolve_conj and resolve_neg.
  if (name == "_local_scalar_dense" || name == "resolve_neg") flags |= kOperatorReadsOut;
  if (!completes && space.find("c10d") != std::string_view::npos) flags |= kOperatorCollective;

  const auto aliases = [](const c10::Argument& value) {
    return value.alias_info() != nullptr && !value.alias_info()->isWrite();
  };
  const bool view = std::ranges::any_of(schema.returns(), aliases) && !schema.is_mutable();
  if (allocates || touches_no_value(name) || handle.hasTag(at::Tag::inplace_view) ||
      (view && !completes && flags == 0)) {
    flags |= kOperatorKeepsValues;
  }

  if (handle.hasTag(at::Tag::pointwise)) flags |= kOperatorPointwise;

  const bool takes_type_only = name.ends_with("_like") || name.starts_with("new_") ||
                               name == "_new_zeros_with_same_feature_meta";
  const bool normalises = name.find("batch_norm") != std::string_view::npos &&
                          name.find("backward") == std::string_view::npos;
  for (const c10::Argument& argument : schema.arguments()) {
    const bool first = uses.empty();
    const bool written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    Use use = Use::kRead;
    if (has(kOperatorKeepsValues) || completes || (first && takes_type_only)) {
      use = Use::kIgnored;
    } else if (written && (argument.kwarg_only() || (first && overwrites_self(name)))) {
      use = Use::kOverwritten;
    } else if (written || has(kOperatorCollective) ||
               (normalises && argument.name().starts_with("running_"))) {
      use = Use::kMutated;
    }
    uses.push_back(use);
  }
}

}  // namespace torchtap
