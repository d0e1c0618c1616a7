#include "core/catalog/backend.h"

#include <map>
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

// "XPU" for SparseXPU. A key that this torch lacks is taken to be a plugin's name for PrivateUse1.
// Empty for the keys that every backend shares.
std::string device_of_key(const Catalog& catalog, const std::string& name) {
  if (name.starts_with("Composite") || name.ends_with("Meta")) return {};
  const Key* key = catalog.find_key(name);
  return key != nullptr ? key->device : name;
}

std::string main_device(const Catalog& catalog, const std::string& source,
                        const std::vector<Backend::Declaration>& kernels) {
  std::map<std::string, size_t> counts;
  size_t total = 0;
  for (const auto& [line, name, key] : kernels) {
    const std::string device = device_of_key(catalog, key);
    if (device.empty()) continue;
    ++counts[device];
    ++total;
  }
  Strings devices;
  for (const auto& [device, count] : counts) {
    // A file that was copied from torch's keeps a few of the other devices' kernels.
    if (count * 4 > total * 3) return device;
    devices.push_back(printable(device));
  }
  if (devices.empty()) {
    throw CatalogError(source + " declares no backend's kernel; name one under `dispatch:`");
  }
  throw CatalogError(concat({source, " declares kernels for ", join(devices, ", "),
                             "; choose one, as in ", source, ":", devices[0]}));
}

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

bool is_placeholder(const Op& op) {
  return op.name.ends_with("_overrideable") || op.name.ends_with("_overrideable_backward");
}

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

Backend Backend::declared(const Catalog& catalog, const std::string& source, std::string device,
                          const std::vector<Declaration>& kernels) {
  if (device.empty()) device = main_device(catalog, source, kernels);
  const Key* known = catalog.match_key(device);
  const Key& key = known != nullptr && known->is_device() ? *known : catalog.key("PrivateUse1");
  Backend backend(catalog, key.name, &key);
  backend.declared_in_ = source;
  for (const auto& [line, name, key_name] : kernels) {
    if (lower(device_of_key(catalog, key_name)) != lower(device)) continue;
    const Key* declared = catalog.find_key(key_name);
    if (const Op* op = catalog.find("aten::" + name)) {
      backend.declared_.emplace(op, declared != nullptr ? declared : &key);
    } else if (backend.undefined_.empty() || backend.undefined_.back().line != line) {
      backend.undefined_.push_back({line, name});
    }
  }
  if (backend.declared_.empty()) {
    throw CatalogError(concat({source, " declares no kernel of torch ", catalog.torch_version(),
                               " for ", quoted(device), "; check the name and the file"}));
  }
  return backend;
}

bool Backend::has_own_paths() const {
  if (list_) return composites_;
  return key_ != nullptr && key_->is_device() && !one_of(key_->name, {"CPU", "MkldnnCPU", "Meta"});
}

bool Backend::is_in_tree() const {
  return key_ != nullptr && one_of(key_->device, {"CPU", "CUDA", "MPS", "XPU", "Meta"});
}

bool Backend::has_device_code(const Op& op) const {
  return is_in_tree() &&
         one_of(op.full_name, {"aten::copy_", "aten::convolution", "aten::_convolution",
                               "aten::convolution_backward", "aten::scaled_dot_product_attention"});
}

bool Backend::has_own_autograd(const Op& op) const {
  if (!op.is_implicit_composite()) return false;
  if (list_) {
    const ListItem* item = list_->find(op.name, op.schema.overload);
    return item != nullptr && item->has_autograd;
  }
  return key_ != nullptr && !is_in_tree() && op.registration("Autograd" + key_->name) != nullptr;
}

Strings Backend::warnings(const std::set<std::string>& defined) const {
  std::vector<ListItem> unknown = list_ ? list_->unknown() : undefined_;
  std::erase_if(unknown, [&](const ListItem& item) {
    const std::string name = parse_name(*catalog_, item.input).name;
    return defined.contains(name) && catalog_->overloads(name).empty();
  });
  Strings warnings = describe_unknown(*catalog_, list_ ? name_ : declared_in_, unknown);
  if (list_) warnings.insert(warnings.end(), list_->warnings().begin(), list_->warnings().end());
  return warnings;
}

std::string Backend::describe() const {
  if (!declared_.empty()) {
    return concat({name_, " in torch ", catalog_->torch_version(), ", with ", declared_in_});
  }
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
    return list_->find(name, overload) != nullptr ? Verdict{Kernel::kOwn, {}}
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
  const Key& key = key_for(layout);
  return key.name == "Meta" ? judge_meta(*catalog_, op) : judge_key(op, key);
}

Verdict Backend::judge_directly(const Op& op, std::string_view layout) const {
  if (is_placeholder(op)) return judge(op, layout);
  if (key_ != nullptr)
    return explain(kernel_on(op, key_for(layout), direct_kernel), key_for(layout));
  const Verdict listed = judge_listed(op, false);
  const bool is_composite = op.is_implicit_composite() || op.is_explicit_composite();
  return listed.lacks() && is_composite ? Verdict{Kernel::kComposite, {}} : listed;
}

Verdict Backend::judge_dtypes(Verdict verdict, std::string_view name, std::string_view overload,
                              const TensorDtypes& tensors) const {
  if (!list_ || !verdict.runs()) return verdict;
  const ListItem* item = list_->find(name, overload);
  const Op* op = catalog_->find(name, overload);
  if (const Op* target = item == nullptr && op != nullptr ? forwarded_to(*op) : nullptr) {
    item = list_->find(target->name, target->schema.overload);
  }
  if (item == nullptr || item->dtypes.empty()) return verdict;
  for (const std::string& dtype : computed_dtypes(tensors)) {
    if (!contains(item->dtypes, dtype)) {
      return {Kernel::kNone, "the list has it only for " + join(item->dtypes, ", ")};
    }
  }
  return verdict;
}

const Op* Backend::forwarded_to(const Op& op) const {
  if (op.delegate != nullptr) return op.delegate;
  if (op.generated_from != nullptr) return op.generated_from;
  if (only_fills_out(op)) return op.out;
  if (is_in_tree()) return nullptr;
  if (one_of(op.full_name, {"aten::convolution", "aten::_convolution"})) {
    return catalog_->find("aten::convolution_overrideable");
  }
  if (op.full_name != "aten::convolution_backward") return nullptr;
  return catalog_->find("aten::convolution_backward_overrideable");
}

const Key& Backend::key_for(std::string_view layout) const {
  const Key* key = key_->is_device() ? catalog_->find_key(concat({layout, name_})) : nullptr;
  return key != nullptr ? *key : *key_;
}

Kernel Backend::kernel_on(const Op& op, const Key& key,
                          Kernel (*find)(const Op&, const Key&)) const {
  if (has_own_autograd(op) || declared_.contains({&op, &key}) ||
      (key.is_device() && declared_.contains({op.delegate, &key}))) {
    return Kernel::kOwn;
  }
  const Kernel found = find(op, key);
  const bool all_declared = !declared_.empty() && (op.entry || op.generated_from != nullptr);
  return found == Kernel::kUnknown && all_declared ? Kernel::kNone : found;
}

Verdict Backend::judge_listed(const Op& op, bool composites) const {
  const auto has = [this](const Op& candidate) {
    return list_ && list_->find(candidate.name, candidate.schema.overload) != nullptr;
  };
  if (has(op)) return {Kernel::kOwn, {}};
  if (!composites || is_placeholder(op) ||
      !(op.is_implicit_composite() || op.is_explicit_composite())) {
    return {Kernel::kNone, "not in the list"};
  }
  const Op* target = forwarded_to(op);
  if (target == nullptr || has(*target) ||
      (target->delegate != nullptr && has(*target->delegate)) ||
      (target->is_explicit_composite() && target->delegate == nullptr &&
       !is_placeholder(*target))) {
    return {Kernel::kComposite, {}};
  }
  return {Kernel::kNone, concat({"neither it nor ", target->full_name, " is in the list"})};
}

Verdict Backend::judge_key(const Op& op, const Key& key) const {
  Kernel kernel = kernel_on(op, key, kernel_of);
  const Op* target = op.delegate;
  if (kernel == Kernel::kComposite) {
    target = forwarded_to(op);
    if (target != nullptr) kernel = kernel_on(*target, key, kernel_of);
    if (kernel == Kernel::kComposite && is_placeholder(target != nullptr ? *target : op)) {
      kernel =
          key.source == Source::kPartial && declared_.empty() ? Kernel::kUnknown : Kernel::kNone;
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
