#include "core/catalog/support.h"

namespace torchtap::catalog {
namespace {

// What derivatives.yaml or torch.library declares for this operator. Empty if neither mentions it.
std::string_view declared_derivative(const Op& op) {
  if (op.has_trait("formula")) return "formula";
  if (op.has_trait("no_formula")) return "none";
  return op.has_trait("nondifferentiable") ? "nondifferentiable" : "";
}

// The operator whose formula torchgen uses for `op`, which has none of its own.
const Op* formula_source(const Catalog& catalog, const Op& op) {
  constexpr std::string_view kCopy = "_copy";
  if (op.generated_from != nullptr) return op.generated_from;
  if (op.schema.kind == Kind::kInplace) return op.functional;
  if (!op.name.ends_with(kCopy)) return nullptr;
  const std::string_view view = std::string_view(op.name).substr(0, op.name.size() - kCopy.size());
  const Op* found = catalog.find(view, op.schema.overload);
  return found != nullptr && found->schema.kind == Kind::kView ? found : nullptr;
}

// Whether vmap's fallback, a loop over the batch, accepts this schema. The conditions are those of
// functorch's BatchedFallback.cpp.
bool vmap_can_loop(const Schema& schema) {
  const auto is_tensor = [](const Argument& a) { return a.type == "Tensor"; };
  const auto is_list = [](const Argument& a) { return a.holds_tensors() && a.type.ends_with(']'); };
  const auto is_annotated = [](const Argument& a) { return a.written || a.aliased; };
  const auto& arguments = schema.arguments;
  const auto& returns = schema.returns;
  if (returns.empty() || !std::all_of(returns.begin(), returns.end(), is_tensor) ||
      std::any_of(arguments.begin(), arguments.end(), is_list)) {
    return false;
  }
  const bool inplace = arguments[0].written && returns.size() == 1 && returns[0].written;
  return std::none_of(arguments.begin() + (inplace ? 1 : 0), arguments.end(), is_annotated);
}

}  // namespace

std::string_view autograd_support(const Catalog& catalog, const Op& op) {
  const Registration* kernel = op.registration("Autograd");
  if (kernel == nullptr) kernel = op.registration("AutogradCPU");
  if (kernel == nullptr && op.is_implicit_composite()) return "composite";
  const std::string_view declared = declared_derivative(op);
  // A composite with an autograd kernel uses it only on backends that have their own kernel.
  if (op.is_implicit_composite()) return declared == "formula" ? declared : "composite";
  if (!declared.empty()) return declared;

  const Schema& schema = op.schema;
  const bool makes_tensors = schema.returns_tensors() || schema.kind != Kind::kFunctional;
  if (!schema.takes_tensors() || !makes_tensors) return "nondifferentiable";
  if (kernel == nullptr) return "none";
  if (schema.space != "aten") return "formula";
  if (!catalog.has_native_functions()) return "unknown";

  // Where torchgen finds no formula it registers one boxed kernel, whose backward raises.
  if (kernel->boxed || schema.kind == Kind::kOut) return "none";
  if (const Op* source = formula_source(catalog, op)) {
    if (const std::string_view inherited = declared_derivative(*source); !inherited.empty())
      return inherited;
  }
  // torchgen derives the formula of a foreach operator from the single-tensor operator. The three
  // operators below have autograd kernels that are written manually in torch.
  if (op.category == "foreach") return "formula";
  const bool is_manual = one_of(schema.stem(), {"copy", "_fw_primal", "_make_dual"});
  return is_manual ? "formula" : "nondifferentiable";
}

std::string_view vmap_support(const Op& op) {
  // Random operators reach this key first. The kernels in VmapModeRegistrations.cpp only raise.
  const Registration* random = op.registration("FuncTorchVmapMode");
  if (random != nullptr && random->file == "VmapModeRegistrations.cpp") return "none";
  if (op.has_trait("vmap_decomposition")) return "decomposition";
  if (const Registration* rule = op.registration("FuncTorchBatched")) {
    // The kernels in BatchRulesDynamic.cpp only raise: their results' sizes depend on the data.
    return rule->file == "BatchRulesDynamic.cpp" ? "none" : "rule";
  }
  if (op.registration("FuncTorchBatchedDecomposition") != nullptr) return "decomposition";
  if (random != nullptr) {
    return random->file == "BatchRulesDecompositions.cpp" ? "decomposition" : "rule";
  }
  // Composites with a kernel for this key are decomposed before any functorch transform sees them.
  if (op.registration("FuncTorchDynamicLayerFrontMode") != nullptr) return "decomposition";
  if (!op.schema.takes_tensors() && op.schema.kind != Kind::kOut) return "unneeded";
  // Composite kernels do not apply to FuncTorchBatched, so other composites use the fallback too.
  return !op.schema.arguments.empty() && vmap_can_loop(op.schema) ? "fallback" : "none";
}

std::string_view meta_support(const Catalog& catalog, const Op& op) {
  const Key* meta = catalog.find_key("Meta");
  if (meta == nullptr || op.has_trait("meta_raises")) return "none";
  if (op.has_tag("dynamic_output_shape") || op.has_tag("data_dependent_output")) {
    return "data_dependent";
  }
  // The fallback for meta tensors only raises an error.
  const Kernel kernel = kernel_of(op, *meta);
  if (!can_run(kernel)) return "none";
  const bool calls_source = kernel == Kernel::kComposite && op.generated_from != nullptr;
  return calls_source && !can_run(kernel_of(*op.generated_from, *meta)) ? "none" : name_of(kernel);
}

std::string_view decomposition_support(const Op& op) {
  if (op.has_trait("core_decomposition")) return "core";
  return op.has_trait("decomposition") ? "python" : "none";
}

Strings autocast_devices(const Catalog& catalog, const Op& op) {
  constexpr std::string_view kPrefix = "Autocast";
  Strings devices;
  for (const Registration& kernel : op.registered) {
    if (!kernel.key.starts_with(kPrefix)) continue;
    const Key* key = catalog.find_key(kernel.key);
    if (key != nullptr && op.table[key->index] == 'o') {
      devices.push_back(lower(kernel.key.substr(kPrefix.size())));
    }
  }
  sort_unique(devices);
  return devices;
}

}  // namespace torchtap::catalog
