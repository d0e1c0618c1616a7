// torch sometimes does an operator's work under another name, so that its override is not called.
// While an override lasts, those other operators have a kernel too:
//
//   - Inductor calls `mm.out` where the program has `mm`. That kernel runs the override and copies
//     its result.
//   - A fast path does the work of several operators in one. That kernel runs the fast path, and
//     warns if the override was not called meanwhile.
//
// Both leave an operator alone if the program overrides it as well.
#include "adapter/python/handlers/bypasses.h"

#include "adapter/python/handlers/convert.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "adapter/intercept/hooks.h"
#include "adapter/intercept/names.h"
#include "adapter/intercept/native_stack.h"
#include "base/op_match.h"
#include "base/text/strings.h"

namespace torchtap::adapter {
namespace {

struct FastPath {
  TorchRole operators;
  // The operators that the slow path computes with, without the underscores at their ends. Empty
  // for a foreach operator, which replaces the operator that it is named after.
  std::string_view replaces;
  std::string_view description;
  std::string_view remedy;
  std::string_view replaces_some = {};  // An operator that the fast path calls, but less often.
};

constexpr std::string_view kNoFastPath = "call torch.backends.mha.set_fastpath_enabled(False)";
constexpr std::array kFastPaths{
    FastPath{"intercept.fused_encoder",
             "linear addmm matmul scaled_dot_product_attention softmax add relu gelu dropout "
             "scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu",
             "the fast path of torch.nn.TransformerEncoderLayer", kNoFastPath, "addmm"},
    FastPath{"intercept.fused_heads",
             "linear addmm matmul scaled_dot_product_attention softmax add mul baddbmm mean "
             "scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu",
             "the fast path of torch.nn.MultiheadAttention", kNoFastPath, "addmm"},
    FastPath{"intercept.fused_attention",
             "matmul bmm softmax safe_softmax softmax_backward_data add mul dropout",
             "a fused kernel of scaled_dot_product_attention",
             "run it under torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"},
    FastPath{"intercept.fused_rnn", "linear addmm matmul mm sigmoid tanh relu add mul",
             "a fused kernel of torch.nn's recurrent layers",
             "set torch.backends.mkldnn.enabled or torch.backends.cudnn.enabled to False"},
    FastPath{"intercept.fused_optimizer", "add mul div neg sqrt lerp addcmul addcdiv maximum",
             "a fused optimizer's kernel", "give the optimizer fused=False and foreach=False"},
    FastPath{"intercept.foreach", "", "an operator on lists of tensors",
             "override it too, or pass foreach=False to the optimizer or function that calls it"},
};

// "add" for "aten::add_".
std::string_view stem_of(std::string_view name) {
  name = without_namespace(name);
  while (name.starts_with('_')) name.remove_prefix(1);
  while (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

bool replaces(const FastPath& path, std::string_view fast, std::string_view stem) {
  if (!is_torch_name(path.operators, fast)) return false;
  if (!path.replaces.empty()) return has_word(path.replaces, stem);
  return stem_of(fast.substr(torch_name(path.operators).size())) == stem;
}

// An encoder layer has only one of the two activations.
bool lacks_activation(const Call& call, std::string_view stem) {
  constexpr std::string_view kFlag = torch_name("intercept.gelu_argument");
  return (stem == "relu" || stem == "gelu") && call.schema().argumentIndexWithName(kFlag) &&
         call.argument(kFlag).toBool() != (stem == "gelu");
}

bool writes_out(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), &c10::Argument::is_out);
}

// Whether `out` takes the arguments of `plain`, followed by one tensor for each of its results.
bool is_out_overload(const c10::FunctionSchema& out, const c10::FunctionSchema& plain) {
  const size_t count = plain.arguments().size();
  const auto same = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && *a.real_type() == *b.real_type();
  };
  const auto is_out_tensor = [](const c10::Argument& argument) {
    return argument.is_out() && argument.type()->kind() == c10::TypeKind::TensorType;
  };
  return out.name() == plain.name() && !plain.hasAnyAliasInfo() && !plain.returns().empty() &&
         out.arguments().size() == count + plain.returns().size() &&
         out.returns().size() == plain.returns().size() &&
         std::ranges::equal(plain.arguments(), std::span(out.arguments()).first(count), same) &&
         std::ranges::all_of(std::span(out.arguments()).subspan(count), is_out_tensor);
}

// The backends on which an override of `key` is expected to apply.
std::vector<c10::BackendComponent> backends_of(c10::DispatchKey key) {
  using Backend = c10::BackendComponent;
  if (c10::isAliasDispatchKey(key)) return {Backend::CPUBit, Backend::CUDABit};
  const c10::DispatchKey functionality = c10::toFunctionalityKey(key);
  const bool is_dense = functionality == c10::DispatchKey::Dense ||
                        functionality == c10::DispatchKey::AutogradFunctionality;
  if (!is_dense || c10::toBackendComponent(key) == Backend::MetaBit) return {};
  return {c10::toBackendComponent(key)};
}

// The operators that the program overrides. Never destroyed.
class OverriddenOperators {
 public:
  static OverriddenOperators& get() {
    static auto* const operators = new OverriddenOperators();
    return *operators;
  }

  std::shared_ptr<void> add(const c10::OperatorHandle& op) {
    const std::scoped_lock lock(mutex_);
    return {nullptr, [this, added = entries_.insert(&entry_of(op))](void*) {
              const std::scoped_lock again(mutex_);
              entries_.erase(added);
            }};
  }

  bool has(const c10::OperatorHandle& op) {
    const std::scoped_lock lock(mutex_);
    return entries_.contains(&entry_of(op));
  }

 private:
  std::mutex mutex_;
  std::multiset<const c10::impl::OperatorEntry*> entries_;
};

struct OverrideUse {
  explicit OverrideUse(const c10::OperatorHandle& overridden) : op(overridden) {}

  c10::OperatorHandle op;
  std::atomic<uint64_t> calls = 0;
  std::array<std::atomic<bool>, kFastPaths.size()> warned{};
};

constinit thread_local int inductor_runs = 0;
constinit thread_local int running_overrides = 0;
// The overrides that are watching a running fast path. It may call another, which is not reported.
constinit thread_local std::vector<const OverrideUse*> watching;

Handler run_override_for_inductor(const c10::OperatorHandle& plain) {
  return [plain](Call& call) {
    if (inductor_runs == 0 || running_overrides != 0 || OverriddenOperators::get().has(call.op()) ||
        is_called_by_kernel(call.op())) {
      return;
    }
    const auto outs = call.arguments().subspan(plain.schema().arguments().size());
    Values values(call.arguments().begin(), outs.begin());
    redispatch_at(plain, call.keys(), values);
    for (size_t index = 0; index < outs.size(); ++index) {
      const at::Tensor& out = outs[index].toTensor();
      const at::Tensor& result = values[index].toTensor();
      TORCH_CHECK(result.sizes() == out.sizes(), "the override of ", plain.operator_name(),
                  " returned the shape ", result.sizes(), ", but compiled code needs ", out.sizes(),
                  "; keep the operator's shape, or run the code without torch.compile");
      out.copy_(result);
    }
    call.set_results(Values(outs.begin(), outs.end()));
  };
}

Handler warn_of_fast_path(const std::shared_ptr<OverrideUse>& use, size_t index) {
  return [use, index](Call& call) {
    const FastPath& path = kFastPaths.at(index);
    const std::string_view stem = stem_of(use->op.operator_name().name);
    if (std::ranges::count(watching, use.get()) != 0 || running_overrides != 0 ||
        lacks_activation(call, stem) || OverriddenOperators::get().has(call.op())) {
      return;
    }
    const uint64_t calls = use->calls;
    watching.push_back(use.get());
    const auto leave = c10::make_scope_exit([] { watching.pop_back(); });
    call.proceed();
    const bool applied = use->calls != calls;
    if ((applied && stem != path.replaces_some) || use->warned.at(index).exchange(true) ||
        is_finalizing()) {
      return;
    }
    const Gil gil;
    warn_in_python(c10::str("the override of ", use->op.operator_name(),
                            applied ? " applied to only part of " : " did not apply within ",
                            call.name(), ", ", path.description, "; ", path.remedy));
  };
}

}  // namespace

WatchedOverride::WatchedOverride(std::string_view op, c10::DispatchKey key, Handler handler) {
  const auto use = std::make_shared<OverrideUse>(operator_named(op));
  kernels_.emplace_back(op, key, [use, handler = std::move(handler)](Call& call) {
    ++use->calls;
    ++running_overrides;
    const auto leave = c10::make_scope_exit([] { --running_overrides; });
    handler(call);
  });
  listed_ = OverriddenOperators::get().add(use->op);

  const auto add = [&](const c10::OperatorHandle& other, c10::DispatchKey at, Handler kernel) {
    const ComputedKernel existing = computed_kernel(entry_of(other), at);
    if (existing.valid && !existing.composite) {
      kernels_.emplace_back(c10::toString(other.operator_name()), at, std::move(kernel));
    }
  };
  const c10::FunctionSchema& schema = use->op.schema();
  const bool may_be_fused = schema.name().starts_with("aten::") && !writes_out(schema);
  for (const c10::OperatorHandle& other : defined_operators()) {
    if (is_backend_key(key) && !backends_of(key).empty() &&
        is_out_overload(other.schema(), schema)) {
      add(other, key, run_override_for_inductor(use->op));
    }
    for (size_t index = 0; may_be_fused && index < kFastPaths.size(); ++index) {
      if (!replaces(kFastPaths.at(index), other.schema().name(), stem_of(schema.name())) ||
          writes_out(other.schema())) {
        continue;
      }
      for (const c10::BackendComponent backend : backends_of(key)) {
        // With a padding mask, an encoder's fast path runs on nested tensors.
        for (const auto kind : {c10::DispatchKey::Dense, c10::DispatchKey::NestedTensor}) {
          add(other, c10::toRuntimePerBackendFunctionalityKey(kind, backend),
              warn_of_fast_path(use, index));
        }
      }
    }
  }
}

void count_inductor_run(int change) { inductor_runs += change; }

}  // namespace torchtap::adapter
