#include "core/model/semantics.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/text/strings.h"
#include "format/collectives.h"

namespace torchtap::model {
namespace {

using enum Trait;

constexpr auto kRecordedTraits = std::to_array<std::pair<Trait, uint64_t>>({
    {kKeepsValues, kOperatorKeepsValues},
    {kCollective, kOperatorCollective},
    {kReadsOut, kOperatorReadsOut},
    {kWrapsData, kOperatorWrapsData},
    {kPointwise, kOperatorPointwise},
});

// Base names, separated by spaces.
constexpr auto kNamedTraits = std::to_array<std::pair<Trait, std::string_view>>({
    {kPerListItem,
     "_fused_adagrad _fused_adam _fused_adamw _fused_sgd "
     "_amp_foreach_non_finite_check_and_unscale"},
    {kUpdatesRunningStatistics,
     "batch_norm _batch_norm_impl_index native_batch_norm cudnn_batch_norm miopen_batch_norm "
     "instance_norm batch_norm_update_stats batch_norm_gather_stats "
     "batch_norm_gather_stats_with_counts"},
    {kSharesStorage, "lift_fresh set resolve_neg"},
    {kAdoptsStorage, "set"},
    {kConcatenates, "cat"},
    {kStacks, "stack"},
    {kCopiesToNew, "_to_copy clone"},
    {kCopiesInPlace, "copy"},
    {kWaitsForValues, "equal nonzero masked_select _unique2 unique_dim unique_consecutive"},
    {kIndexes, "index"},
    {kUnpacksDual, "_fw_primal"},
    {kSeedsBackward, "ones_like"},
    {kStoresGradient, "detach add copy clone"},
    {kChecksScaledGradients, "_amp_foreach_non_finite_check_and_unscale"},
    {kUpdatesLossScale, "_amp_update_scale"},
    {kCanFlipSign,
     "neg abs copysign hypot sub rsub lerp mul div floor_divide pow addcmul addcdiv prod cumprod "
     "dot vdot mv addmv mm addmm _addmm_activation _scaled_mm bmm addbmm baddbmm convolution "
     "_convolution norm linalg_vector_norm renorm native_layer_norm native_group_norm "
     "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
     "cudnn_batch_norm miopen_batch_norm _fused_rms_norm _weight_norm_interface"},
    {kAddsBias, "addmv addmm addbmm baddbmm"},
    {kSpreadsValues,
     "cumsum cumprod cummax cummin logcumsumexp avg_pool2d avg_pool3d _adaptive_avg_pool2d "
     "_adaptive_avg_pool3d max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d "
     "adaptive_max_pool3d mkldnn_max_pool2d mkldnn_max_pool3d"},
    {kSelects, "where masked_fill masked_scatter masked_select"},
    {kLoss,
     "nll_loss_forward nll_loss2d_forward mse_loss smooth_l1_loss huber_loss soft_margin_loss "
     "multi_margin_loss multilabel_margin_loss_forward _ctc_loss _cudnn_ctc_loss"},
    {kSoftmax,
     "_softmax _log_softmax _safe_softmax _masked_softmax _native_multi_head_attention "
     "_transformer_encoder_layer_fwd _flash_attention_forward _efficient_attention_forward "
     "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention "
     "_scaled_dot_product_fused_attention_overrideable "
     "_scaled_dot_product_attention_math_for_mps"},
    {kTestsFinite, "isnan isinf isposinf isneginf"},
    {kCompares,
     "eq ne lt le gt ge any all nonzero count_nonzero signbit logical_not logical_and logical_or "
     "logical_xor"},
    {kRanks,
     "max min topk sort kthvalue median mode cummax cummin _unique2 unique_dim unique_consecutive "
     "linalg_cholesky_ex linalg_inv_ex linalg_lu_factor_ex _linalg_solve_ex"},
    {kPicksLargest, "argmax"},
    {kPicksSmallest, "argmin"},
    {kAsserts, "_is_all_true _assert_async _linalg_check_errors"},
    {kChecksValues,
     "multinomial bernoulli poisson normal binary_cross_entropy cholesky histc histogram "
     "_linalg_svd _linalg_eigh linalg_eig _linalg_eigvals linalg_lstsq linalg_pinv"},
    {kDrawsSeed, "random"},
    {kKeepsMagnitude,
     "add sub rsub sum cumsum abs neg relu leaky_relu gelu silu softplus _to_copy clone copy cat "
     "stack repeat flip constant_pad_nd where masked_fill index index_select gather embedding max "
     "min amax amin maximum minimum clamp clamp_min clamp_max max_pool2d_with_indices norm "
     "linalg_vector_norm hypot exp native_dropout"},
    {kMultiplies, "mul"},
    {kDivides, "div floor_divide addcdiv"},
    {kInverts, "reciprocal rsqrt"},
    {kTakesRoot, "sqrt rsqrt"},
    {kPower, "pow"},
    {kAverages, "mean"},
    {kSumsSquares, "norm linalg_vector_norm std _cdist_forward _euclidean_dist _pdist_forward"},
    {kExponential, "exp exp2 expm1 sinh cosh"},
    {kLogarithm, "log log2 log10 log1p logit xlogy logsumexp"},
    {kClamps, "clamp clamp_min clamp_max hardtanh maximum minimum fmax fmin"},
    {kReplacesNonFinite, "nan_to_num"},
    {kHasBadInputs,
     "log log2 log10 log1p logit xlogy lgamma digamma sqrt rsqrt pow div reciprocal addcdiv "
     "floor_divide remainder fmod acos asin acosh atanh erfinv tan exp exp2 expm1 sinh cosh var "
     "std var_mean std_mean prod cumprod nll_loss_forward nll_loss2d_forward nll_loss_backward "
     "binary_cross_entropy logit_backward"},
    {kOnlyMoves,
     "view _unsafe_view reshape expand permute t transpose squeeze unsqueeze slice select split "
     "split_with_sizes unbind as_strided alias detach clone cat stack repeat flip roll "
     "constant_pad_nd slice_scatter select_scatter index index_select gather embedding where "
     "masked_fill tril triu relu threshold_backward abs neg sign floor ceil round clamp clamp_min "
     "clamp_max hardtanh maximum minimum max min amax amin argmax argmin sigmoid tanh erf atan "
     "eq ne lt le gt ge any all isnan isinf logical_not logical_and logical_or bitwise_not "
     "bitwise_and bitwise_or full full_like zeros zeros_like ones ones_like new_zeros new_ones "
     "scalar_tensor arange lift_fresh lift_fresh_copy nan_to_num"},
    {kOverwrites,
     "copy fill zero uniform normal bernoulli random exponential geometric cauchy log_normal"},
    {kZeroes, "zero"},
    {kDetaches, "detach"},
    {kRearranges,
     "_to_copy clone copy cat stack repeat flip roll index index_select gather masked_select"},
    {kBroadcasts, "broadcast_tensors"},
    {kAdds, "add sub rsub"},
    {kAddsProduct, "addcmul"},
    {kAddsQuotient, "addcdiv"},
    {kInterpolates, "lerp"},
    {kTotals, "sum nansum mean norm linalg_vector_norm"},
    {kMeasuresSpread, "std var std_mean var_mean"},
    {kSquashes, "exp exp2 sigmoid tanh sin cos sign sgn reciprocal softplus"},
    {kEnumerates, "arange"},
    {kDrawsNumbers,
     "bernoulli multinomial normal poisson binomial native_dropout rrelu_with_noise "
     "_standard_gamma "
     "_sample_dirichlet _cudnn_rnn _scaled_dot_product_flash_attention "
     "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention"},
    {kTakesIndices,
     "embedding _embedding_bag _embedding_bag_forward_only index index_put _index_put_impl "
     "index_select index_add index_copy index_fill index_reduce gather scatter scatter_add "
     "scatter_reduce take put one_hot nll_loss_forward nll_loss2d_forward"},
    {kDrawsIntegers, "randint randint_like randperm random multinomial"},
    {kShuffles, "randperm"},
    {kDropsOut,
     "dropout feature_dropout alpha_dropout feature_alpha_dropout scaled_dot_product_attention"},
    {kGivesProbabilities, "_softmax _safe_softmax"},
    {kSigmoid, "sigmoid"},
    {kLogSigmoid, "log_sigmoid_forward"},
    {kNormalisesLogits, "_softmax _log_softmax logsumexp"},
    {kLossOnLogits,
     "cross_entropy_loss binary_cross_entropy_with_logits kl_div nll_loss_forward "
     "nll_loss2d_forward"},
    {kFusedAdam, "_fused_adam _fused_adamw"},
    {kFusedSgd, "_fused_sgd"},
    {kHasSeveralAnswers,
     "_linalg_svd _linalg_eigh linalg_eig _linalg_eigvals linalg_qr geqrf linalg_lu "
     "linalg_lu_factor_ex linalg_ldl_factor_ex linalg_lstsq"},
});

// Names without their namespace, which is `c10d` or that of the functional collectives.
constexpr auto kCollectiveTraits = std::to_array<std::pair<Trait, std::string_view>>({
    {kNeedsEqualSizes,
     "allreduce_ allreduce_coalesced_ broadcast_ reduce_ allgather_ _allgather_base_ "
     "_reduce_scatter_base_ all_reduce all_reduce_ all_gather_into_tensor reduce_scatter_tensor "
     "broadcast"},
    {kReducesAcrossRanks, "allreduce_ allreduce_coalesced_ reduce_ all_reduce all_reduce_"},
    {kSends, "send"},
    {kReceives, "recv_ recv_any_source_"},
});

const std::map<std::string_view, Traits>& named_traits() {
  static const auto table = [] {
    std::map<std::string_view, Traits> traits;
    for (const auto& [trait, names] : kNamedTraits) {
      for (const std::string_view name : split(names, ' ')) traits[name] |= bit_of(trait);
    }
    return traits;
  }();
  return table;
}

bool declares_write(const Parameter& parameter) {
  return (parameter.flags & kParameterMutated) != 0;
}

// In evaluation mode batch norm only reads its running statistics.
bool is_in_training_mode(const Call& call) {
  for (const Argument& argument : arguments_of(call)) {
    if (one_of(argument.parameter->name, {"training", "use_input_stats"})) {
      return argument.value().operand != 0;
    }
  }
  return true;
}

}  // namespace

Traits traits_by_name(std::string_view op) {
  const std::string_view name = base_name(op);
  const auto named = named_traits().find(name);
  const Traits traits = named != named_traits().end() ? named->second : 0;
  const bool flips = (traits & bit_of(kLoss)) != 0 || name.ends_with("_backward") ||
                     name.ends_with("_backward_data");
  return traits | (flips ? bit_of(kCanFlipSign) : 0);
}

Traits traits_of(const Operator& op) {
  Traits traits = traits_by_name(op.name);
  const auto has = [&](Trait trait) { return (traits & bit_of(trait)) != 0; };
  const auto add_if = [&](Trait trait, bool holds) { traits |= holds ? bit_of(trait) : 0; };
  for (const auto& [trait, flag] : kRecordedTraits) add_if(trait, op.has(flag));

  // Whole families, which torch names by a convention.
  add_if(kPerListItem, op.name.starts_with("aten::_foreach_"));
  add_if(kWaitsForCollective, op.name.starts_with("_c10d_functional::wait_tensor"));
  add_if(kTakesTypeOnly, op.name.starts_with("aten::new_") || base_name(op).ends_with("_like"));
  for (const std::string_view mark : {"mkldnn", "cudnn", "miopen", "_for_cpu", "_for_mps",
                                      "flash_attention", "efficient_attention"}) {
    add_if(kOfOneBackend, has_part(op.name, mark));
  }
  if (has(kCollective)) {
    const std::string_view name = without_namespace(op.name);
    for (const auto& [trait, names] : kCollectiveTraits) add_if(trait, has_word(names, name));
  }

  add_if(kWritesArguments,
         !has(kKeepsValues) && (has(kUpdatesRunningStatistics) || writes_first_argument(op.name) ||
                                std::ranges::any_of(op.parameters, declares_write)));
  return traits | Traits{1} << 127;
}

bool writes(const Call& call, const Parameter& parameter) {
  if (!is(call, kWritesArguments) || call.raised()) return false;
  if (declares_write(parameter)) return true;
  if (is(call, kUpdatesRunningStatistics)) {
    return parameter.name.starts_with("running_") && is_in_training_mode(call);
  }
  return &parameter == call.op().parameters.data() && writes_first_argument(call.op().name);
}

bool only_moves_elements(const Call& call) {
  return is(call, kRearranges) || is(call, kSelects) ||
         one_of(base_name(call.op()), {"embedding", "tril", "triu", "constant_pad_nd", "index_copy",
                                       "slice_scatter", "select_scatter"});
}

bool stores_gradient(const Call& call) {
  return call.context.node_name == "torch::autograd::AccumulateGrad" && is(call, kStoresGradient);
}

bool runs_on_collective_thread(const Call& call) {
  if (call.header().has(kRecordedGradients)) return call.collective && call.collective->worker;
  return call.thread.number != 0 && !call.origin().file && call.header().process.rank >= 0;
}

bool is_save(const Call& call) {
  return call.event() == EventKind::kExported &&
         one_of(call.event_name(), {"torch.save", "safetensors"});
}

bool is_return_of_model(const Call& call) {
  return call.event() == EventKind::kReturned && call.event_number() >= 0;
}

bool is_printing(const Call& call) {
  return one_of(call.origin().api.value_or(""),
                {"torch.Tensor.__repr__", "torch.Tensor.__format__"});
}

std::string_view base_name(std::string_view op) {
  std::string_view name = op;
  if (!name.starts_with("aten::")) return {};
  for (const std::string_view prefix : {"aten::", "_foreach_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  if (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

std::vector<std::string_view> named_operators() {
  std::vector<std::string_view> names;
  for (const auto& [name, traits] : named_traits()) names.push_back(name);
  return names;
}

}  // namespace torchtap::model
