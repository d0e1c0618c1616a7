#include "core/catalog/backend.h"

#include <utility>

#include "core/catalog/error.h"
#include "core/catalog/support.h"

namespace torchtap::catalog {
namespace {

// True for operators such as `arange` and `frexp`, whose composite kernel only allocates the result
// and calls the out variant, which each backend must implement.
bool only_fills_out(const Op& op) {
  return op.out != nullptr && op.declared == Strings{"CompositeExplicitAutograd"} &&
         op.schema.kind == Kind::kFunctional && contains(op.out->declared, "CPU") &&
         !op.out->is_explicit_composite() &&
         op.name != "aten::bernoulli";  // This one calls the in-place variant instead.
}

// The operator to which the composite kernel of `op` forwards all its work, or null if none is
// known. `in_tree` is for backends that torch's convolution dispatches to without `*_overrideable`.
const Op* forwarded_to(const Catalog& catalog, const Op& op, bool in_tree) {
  if (op.delegate != nullptr) return op.delegate;
  if (op.generated_from != nullptr) return op.generated_from;
  if (only_fills_out(op)) return op.out;
  if (in_tree) return nullptr;
  if (one_of(op.full_name, {"aten::convolution", "aten::_convolution"})) {
    return catalog.find("aten::convolution_overrideable");
  }
  if (op.full_name != "aten::convolution_backward") return nullptr;
  return catalog.find("aten::convolution_backward_overrideable");
}

// The composite kernel of such an operator only raises an error: a backend is meant to override it.
bool is_placeholder(const Op& op) { return op.name.ends_with("_overrideable"); }

Verdict explain(Kernel kernel, const Key& key) {
  switch (kernel) {
    case Kernel::kFallback:
      return {kernel, concat({key.name, " has only its fallback kernel"})};
    case Kernel::kNone:
      return {kernel, concat({"no ", key.name, " kernel"})};
    case Kernel::kUnknown:
      return {kernel,
              concat({"this build of torch cannot tell whether ", key.name, " has a kernel"})};
    default:
      return {kernel, {}};
  }
}

Verdict judge_vmap(const Op& op) {
  const std::string_view support = vmap_support(op);
  if (support == "fallback") return {Kernel::kFallback, "no batching rule, so vmap loops"};
  if (support == "none") return {Kernel::kNone, "vmap raises if an argument is batched"};
  return {support == "decomposition" ? Kernel::kComposite : Kernel::kOwn, {}};
}

Verdict judge_meta(const Catalog& catalog, const Op& op) {
  const std::string_view support = meta_support(catalog, op);
  if (support == "none") return {Kernel::kNone, "no meta kernel"};
  if (support == "data_dependent") return {Kernel::kNone, "its result depends on the data"};
  return {support == "own" ? Kernel::kOwn : Kernel::kComposite, {}};
}

}  // namespace

bool Backend::is_name(const Catalog& catalog, std::string_view name) {
  return lower(name) == "vmap" || catalog.match_key(name) != nullptr;
}

Backend Backend::named(const Catalog& catalog, std::string_view name) {
  if (lower(name) == "vmap") return {catalog, "vmap", nullptr};
  const Key* key = catalog.match_key(name);
  if (key != nullptr && key->name == "FuncTorchBatched") return {catalog, "vmap", nullptr};
  if (key != nullptr && !key->device.empty()) return {catalog, key->name, key};
  if (key != nullptr) {
    throw CatalogError(concat({key->name, " is a dispatch key, but not a backend; ",
                               "give a backend such as cuda, mps, meta or vmap"}));
  }
  Views backends{"vmap"};
  for (const Key& candidate : catalog.keys()) {
    if (!candidate.device.empty()) backends.emplace_back(candidate.name);
  }
  throw CatalogError(
      concat({quoted(name), " is neither a backend nor a file; the nearest backend is ",
              lower(nearest(name, backends)), ", and a plugin's device needs --import MODULE"}));
}

Backend Backend::built_into(const Catalog& catalog) {
  Strings names;
  for (const Key* key : catalog.main_devices()) {
    if (key->source == Source::kLive && key->name != "CPU") names.push_back(key->name);
  }
  if (names.size() > 1) {
    throw CatalogError(concat({"the snapshot ", catalog.source(), " has the backends ",
                               join(names, ", "), "; choose with --snapshot FILE --backend NAME"}));
  }
  return named(catalog, names.empty() ? "CPU" : names[0]);
}

Backend Backend::listed(const Catalog& catalog, OpList list, bool composites) {
  Backend backend(catalog, list.source(), nullptr);
  backend.list_ = std::move(list);
  backend.composites_ = composites;
  return backend;
}

std::string Backend::describe() const {
  if (list_) return concat({"the list ", name_, composites_ ? " with composite kernels" : ""});
  const Source source = key_ != nullptr ? key_->source : Source::kLive;
  return concat({name_, " in torch ", catalog_->torch_version(),
                 source == Source::kDeclared  ? ", from native_functions.yaml"
                 : source == Source::kPartial ? ", which is not in that build"
                                              : ""});
}

Verdict Backend::judge(std::string_view name, std::string_view overload,
                       std::string_view layout) const {
  if (const Op* op = catalog_->find(name, overload)) return judge(*op, layout);
  if (list_) {
    return list_->has(name, overload) ? Verdict{Kernel::kOwn, {}}
                                      : Verdict{Kernel::kNone, "not in the list"};
  }
  if (name.starts_with("aten::")) {
    return {Kernel::kNone, concat({"torch ", catalog_->torch_version(), " has no such operator"})};
  }
  return {Kernel::kUnknown, "not in the catalog; load its library with --import MODULE"};
}

Verdict Backend::judge(const Op& op, std::string_view layout) const {
  if (list_) return judge_listed(op, composites_);
  if (key_ == nullptr) return judge_vmap(op);
  const Key* key = key_->is_device() ? catalog_->find_key(concat({layout, name_})) : nullptr;
  if (key == nullptr) key = key_;
  return key->name == "Meta" ? judge_meta(*catalog_, op) : judge_key(op, *key);
}

Verdict Backend::judge_listed(const Op& op, bool composites) const {
  const auto has = [this](const Op& candidate) {
    return list_ && list_->has(candidate.name, candidate.schema.overload);
  };
  if (has(op)) return {Kernel::kOwn, {}};
  if (!composites || is_placeholder(op) ||
      !(op.is_implicit_composite() || op.is_explicit_composite())) {
    return {Kernel::kNone, "not in the list"};
  }
  const Op* target = forwarded_to(*catalog_, op, false);
  if (target == nullptr || has(*target) ||
      (target->delegate != nullptr && has(*target->delegate)) ||
      (target->is_explicit_composite() && target->delegate == nullptr &&
       !is_placeholder(*target))) {
    return {Kernel::kComposite, {}};
  }
  return {Kernel::kNone, concat({"neither it nor ", target->full_name, " is in the list"})};
}

Verdict Backend::judge_key(const Op& op, const Key& key) const {
  Kernel kernel = kernel_of(op, key);
  const Op* target = op.delegate;
  if (kernel == Kernel::kComposite) {
    target = forwarded_to(*catalog_, op, one_of(key.device, {"CPU", "CUDA", "MPS", "Meta"}));
    if (target != nullptr) kernel = kernel_of(*target, key);
    if (kernel == Kernel::kComposite && is_placeholder(target != nullptr ? *target : op)) {
      kernel = key.source == Source::kPartial ? Kernel::kUnknown : Kernel::kNone;
    }
    if (kernel == Kernel::kOwn) kernel = Kernel::kComposite;
  }
  // The fallback of SparseMeta and the other Meta keys only raises an error.
  if (kernel == Kernel::kFallback && key.device == "Meta") kernel = Kernel::kNone;
  Verdict verdict = explain(kernel, key);
  if (!verdict.runs() && target != nullptr) verdict.reason += " for " + target->full_name;
  return verdict;
}

}  // namespace torchtap::catalog
