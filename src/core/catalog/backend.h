// Decides whether a backend can run an operator. A backend is a dispatch key, vmap, or a list of
// supported operators.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/catalog/catalog.h"
#include "core/catalog/lists.h"

namespace torchtap::catalog {

struct Verdict {
  Kernel kernel = Kernel::kUnknown;
  std::string reason;  // Why the operator has no kernel. Empty if runs().

  bool runs() const { return can_run(kernel); }
  bool lacks() const { return kernel == Kernel::kNone || kernel == Kernel::kFallback; }
};

class Backend {
 public:
  // `name` is `vmap` or a backend's dispatch key, in upper or lower case. Throws CatalogError for
  // any other name.
  static Backend named(const Catalog& catalog, std::string_view name);
  static bool is_name(const Catalog& catalog, std::string_view name);

  // The accelerator that the catalog's build has, or else its CPU.
  static Backend built_into(const Catalog& catalog);

  // With `composites`, PyTorch's composite kernels count as supported too.
  static Backend listed(const Catalog& catalog, OpList list, bool composites);

  const Catalog& catalog() const { return *catalog_; }
  const std::string& name() const { return name_; }
  const Key* key() const { return key_; }  // Null for vmap and for lists.
  const OpList* list() const { return list_ ? &*list_ : nullptr; }
  bool is_vmap() const { return key_ == nullptr && !list_; }
  bool is_meta() const { return key_ != nullptr && key_->name == "Meta"; }

  // "MPS in torch 2.13.0, from native_functions.yaml"
  std::string describe() const;

  // `layout` is the prefix of the key that the arguments select: "Sparse" for SparseCUDA.
  Verdict judge(std::string_view name, std::string_view overload,
                std::string_view layout = {}) const;

  // Whether a list would run `op` if composite kernels counted. False for any other backend.
  bool runs_with_composites(const Op& op) const { return list_ && judge_listed(op, true).runs(); }

 private:
  Backend(const Catalog& catalog, std::string name, const Key* key)
      : catalog_(&catalog), name_(std::move(name)), key_(key) {}

  Verdict judge(const Op& op, std::string_view layout) const;
  Verdict judge_listed(const Op& op, bool composites) const;
  Verdict judge_key(const Op& op, const Key& key) const;

  const Catalog* catalog_;
  std::string name_;
  const Key* key_;
  std::optional<OpList> list_;
  bool composites_ = false;
};

}  // namespace torchtap::catalog
