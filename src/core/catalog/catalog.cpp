#include "core/catalog/catalog.h"

#include <array>
#include <cctype>
#include <tuple>
#include <utility>

#include "core/catalog/category.h"
#include "core/catalog/error.h"

namespace torchtap::catalog {
namespace {

// No tensor can be allocated without this operator, so every complete backend has a kernel for it.
constexpr const char* kEssentialOp = "aten::empty.memory_format";

Kernel table_kernel(const Op& op, const Key& key) {
  switch (std::tolower(op.table[key.index])) {
    case 'o':
      return Kernel::kOwn;
    case 'e':
    case 'i':
      return Kernel::kComposite;
    case 'f':
      return Kernel::kFallback;
    default:
      return Kernel::kNone;
  }
}

}  // namespace

Kernel direct_kernel(const Op& op, const Key& key) {
  const Kernel found = table_kernel(op, key);
  if (key.source == Source::kLive) return found;
  if (declares(op, key)) return Kernel::kOwn;
  if (found != Kernel::kNone) return found;
  const bool in_yaml = op.entry.has_value() || op.generated_from != nullptr;
  return key.source == Source::kDeclared && in_yaml ? Kernel::kNone : Kernel::kUnknown;
}

std::string_view name_of(Kernel kernel) {
  constexpr std::array kNames{"own", "composite", "fallback", "none", "unknown"};
  return kNames[static_cast<size_t>(kernel)];
}

std::string_view name_of(Source source) {
  constexpr std::array kNames{"live", "declared", "partial"};
  return kNames[static_cast<size_t>(source)];
}

std::string full_name_of(std::string_view name, std::string_view overload) {
  return overload == "default" ? std::string(name) : concat({name, ".", overload});
}

const Registration* Op::registration(std::string_view key) const {
  const auto found = std::ranges::find(registered, key, &Registration::key);
  return found != registered.end() ? &*found : nullptr;
}

bool Op::is_explicit_composite() const {
  return registration("CompositeExplicitAutograd") != nullptr ||
         registration("CompositeExplicitAutogradNonFunctional") != nullptr;
}

Catalog::Catalog(Snapshot snapshot, std::string source)
    : source_(std::move(source)),
      torch_version_(std::move(snapshot.torch_version)),
      private_backend_(std::move(snapshot.private_backend)),
      functions_(std::move(snapshot.functions)),
      has_native_functions_(!snapshot.natives.empty()) {
  for (KeyFacts& facts : snapshot.keys) {
    key_index_.emplace(facts.name, keys_.size());
    keys_.push_back({std::move(facts), keys_.size(), Source::kLive});
  }

  std::vector<std::tuple<std::string, bool, std::string_view, OpFacts*>> order;
  order.reserve(snapshot.ops.size());
  for (OpFacts& facts : snapshot.ops) {
    const Schema& schema = facts.schema;
    order.emplace_back(concat({schema.space, "::", schema.base}), schema.overload != "default",
                       schema.overload, &facts);
  }
  std::sort(order.begin(), order.end());
  ops_.resize(order.size());
  for (size_t index = 0; index < ops_.size(); ++index) {
    Op& op = ops_[index];
    static_cast<OpFacts&>(op) = std::move(*std::get<OpFacts*>(order[index]));
    op.name = std::move(std::get<std::string>(order[index]));
    op.full_name = full_name_of(op.name, op.schema.overload);
    if (!op_index_.emplace(op.full_name, &op).second) {
      throw CatalogError(concat(
          {"the snapshot ", source_, " defines ", quoted(op.full_name), " twice", kSaveAgain}));
    }
  }

  // Some traits are of TorchScript-only operators, which are not in the dispatcher.
  for (TraitFacts& facts : snapshot.traits) {
    if (Op* op = find_mutable(facts.name)) op->traits.push_back(std::move(facts.trait));
  }
  link_declarations(snapshot.natives);
  link_siblings();
  find_sources();
  assign_categories(ops_);
}

void Catalog::link_declarations(const std::vector<NativeFacts>& natives) {
  for (size_t entry = 0; entry < natives.size(); ++entry) {
    const NativeFacts& native = natives[entry];
    Op* op = find_mutable("aten::" + native.name);
    if (op == nullptr) continue;
    op->entry = entry;
    op->declared = native.keys;
    if (!native.delegate.empty()) op->delegate = find("aten::" + native.delegate);
    for (const std::string& name : native.autogen) {
      if (Op* generated = find_mutable("aten::" + name)) generated->generated_from = op;
    }
  }
}

void Catalog::link_siblings() {
  struct Family {
    const Op* functional = nullptr;
    const Op* inplace = nullptr;
    const Op* out = nullptr;
  };
  std::unordered_map<std::string, Family> families;
  std::vector<const Family*> family_of;
  family_of.reserve(ops_.size());
  for (const Op& op : ops_) {
    Family& family = families[op.schema.family()];
    family_of.push_back(&family);
    const Kind kind = op.schema.kind;
    if (kind == Kind::kMutable) continue;
    const Op*& slot = kind == Kind::kInplace ? family.inplace
                      : kind == Kind::kOut   ? family.out
                                             : family.functional;
    if (slot == nullptr) slot = &op;
  }
  for (size_t index = 0; index < ops_.size(); ++index) {
    Op& op = ops_[index];
    const Kind kind = op.schema.kind;
    if (kind != Kind::kFunctional && kind != Kind::kView) {
      op.functional = family_of[index]->functional;
    }
    if (kind != Kind::kInplace) op.inplace = family_of[index]->inplace;
    if (kind != Kind::kOut) op.out = family_of[index]->out;
  }
}

// A backend that is not in the build has neither a fallback nor a kernel for kEssentialOp.
void Catalog::find_sources() {
  const Op* essential = find(kEssentialOp);
  for (Key& key : keys_) {
    const Key* device = find_key(key.device);
    if (device == nullptr || device->has_fallback) continue;
    if (essential != nullptr && essential->registration(device->name) != nullptr) continue;
    const bool declared = essential != nullptr && contains(essential->declared, device->name);
    key.source = declared ? Source::kDeclared : Source::kPartial;
  }
}

Op* Catalog::find_mutable(const std::string& full_name) const {
  const auto found = op_index_.find(full_name);
  return found != op_index_.end() ? found->second : nullptr;
}

std::span<const Op> Catalog::overloads(std::string_view name) const {
  return {std::ranges::lower_bound(ops_, name, {}, &Op::name),
          std::ranges::upper_bound(ops_, name, {}, &Op::name)};
}

const Key* Catalog::find_key(const std::string& name) const {
  const auto found = key_index_.find(name);
  return found != key_index_.end() ? &keys_[found->second] : nullptr;
}

const Key* Catalog::match_key(std::string_view input) const {
  const std::string wanted = lower(input);
  for (const Key& key : keys_) {
    if (lower(key.name) == wanted) return &key;
  }
  return !wanted.empty() && wanted == lower(private_backend_) ? find_key("PrivateUse1") : nullptr;
}

const Key& Catalog::key(std::string_view input) const {
  if (const Key* found = match_key(input)) return *found;
  const Views names = map_to_vector<std::string_view>(keys_, &Key::name);
  throw CatalogError(
      concat({"torch ", torch_version_, " has no dispatch key ", quoted(input), "; the nearest is ",
              nearest(input, names), ", and a plugin's device needs --import MODULE"}));
}

std::vector<const Key*> Catalog::main_devices() const {
  std::vector<const Key*> devices;
  for (const char* name : {"CPU", "CUDA", "MPS", "XPU"}) {
    if (const Key* key = find_key(name)) devices.push_back(key);
  }
  for (const Key& key : keys_) {
    // MkldnnCPU is a layout, although is_device() holds for its key.
    if (key.is_device() && key.source == Source::kLive &&
        !one_of(key.name, {"CPU", "CUDA", "MPS", "XPU", "Meta", "MkldnnCPU"})) {
      devices.push_back(&key);
    }
  }
  return devices;
}

bool declares(const Op& op, const Key& key) {
  if (contains(op.declared, key.name)) return true;
  return op.delegate != nullptr && key.is_device() && contains(op.delegate->declared, key.name);
}

Kernel kernel_of(const Op& op, const Key& key) {
  const Kernel found = direct_kernel(op, key);
  if (found != Kernel::kComposite || op.delegate == nullptr || !key.is_device()) return found;
  // The composite kernel of a structured operator only calls the out variant.
  const Kernel target = direct_kernel(*op.delegate, key);
  return target == Kernel::kOwn ? Kernel::kComposite : target;
}

}  // namespace torchtap::catalog
