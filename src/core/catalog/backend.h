// Decides whether a backend can run an operator. A backend is a dispatch key, perhaps with further
// declarations, or vmap, or a list of supported operators.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/catalog/catalog.h"
#include "core/catalog/dtypes.h"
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

  // The kernels that an out-of-tree native_functions.yaml declares, each as its line, operator and
  // dispatch key, together with those that torch has for the same device. `device` may be empty if
  // most of them are for one device. Throws CatalogError otherwise.
  using Declaration = std::tuple<size_t, std::string, std::string>;
  static Backend declared(const Catalog& catalog, const std::string& source, std::string device,
                          const std::vector<Declaration>& kernels);

  const Catalog& catalog() const { return *catalog_; }
  const std::string& name() const { return name_; }
  const Key* key() const { return key_; }  // Null for vmap and for lists.
  const OpList* list() const { return list_ ? &*list_ : nullptr; }
  bool is_vmap() const { return key_ == nullptr && !list_; }
  bool is_meta() const { return key_ != nullptr && key_->name == "Meta"; }

  // Whether torch's composite kernels serve it, and so may take other paths than on the CPU. The
  // CPU's own path is in the trace, and nearly every composite has a meta kernel of its own.
  bool has_own_paths() const;

  // Whether torch's composites have code for this device that only a build for it contains.
  bool is_in_tree() const;

  // Whether `op` is a composite with such code, which is taken to work.
  bool has_device_code(const Op& op) const;

  // Whether the backend replaces an implicit composite together with its derivative.
  bool has_own_autograd(const Op& op) const;

  // About the file that describes the backend. `defined` has operators that exist although the
  // catalog lacks them.
  Strings warnings(const std::set<std::string>& defined = {}) const;

  // "MPS in torch 2.13.0, from native_functions.yaml"
  std::string describe() const;

  // `layout` is the prefix of the key that the arguments select: "Sparse" for SparseCUDA.
  Verdict judge(std::string_view name, std::string_view overload,
                std::string_view layout = {}) const;

  // What the dispatcher finds for `op` itself, whatever a composite would go on to call.
  Verdict judge_directly(const Op& op, std::string_view layout = {}) const;

  // Lacking if a list limits the overload to other dtypes. Otherwise `verdict`.
  Verdict judge_dtypes(Verdict verdict, std::string_view name, std::string_view overload,
                       const TensorDtypes& tensors) const;

  // The operator to which the composite kernel of `op` passes all its work, or null.
  const Op* forwarded_to(const Op& op) const;

  // Whether a list would run `op` if composite kernels counted. False for any other backend.
  bool runs_with_composites(const Op& op) const { return list_ && judge_listed(op, true).runs(); }

 private:
  Backend(const Catalog& catalog, std::string name, const Key* key)
      : catalog_(&catalog), name_(std::move(name)), key_(key) {}

  Verdict judge(const Op& op, std::string_view layout) const;
  Verdict judge_listed(const Op& op, bool composites) const;
  Verdict judge_key(const Op& op, const Key& key) const;
  const Key& key_for(std::string_view layout) const;

  // `find` is kernel_of or direct_kernel.
  Kernel kernel_on(const Op& op, const Key& key, Kernel (*find)(const Op&, const Key&)) const;

  const Catalog* catalog_;
  std::string name_;
  const Key* key_;
  std::optional<OpList> list_;
  bool composites_ = false;

  std::string declared_in_;
  std::set<std::pair<const Op*, const Key*>> declared_;
  std::vector<ListItem> undefined_;  // Declared operators that the catalog lacks.
};

// The composite kernel of such an operator only raises an error: a backend is meant to override it.
bool is_placeholder(const Op& op);

}  // namespace torchtap::catalog
