// The operators of one build of torch, and the kernel that each has for each dispatch key.
//
// The catalog is built from a snapshot. For a backend in that build, the dispatcher's table is the
// answer. For any other backend, such as CUDA in a CPU-only wheel, the answer comes from the
// declarations in native_functions.yaml, and is "unknown" where those are not enough.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/catalog/snapshot.h"

namespace torchtap::catalog {

enum class Kernel : uint8_t { kOwn, kComposite, kFallback, kNone, kUnknown };

std::string_view name_of(Kernel kernel);
inline bool can_run(Kernel kind) { return kind == Kernel::kOwn || kind == Kernel::kComposite; }

// Where the answers for a key come from.
enum class Source : uint8_t {
  kLive,      // The dispatcher: the backend is in the build.
  kDeclared,  // native_functions.yaml, which lists all of the backend's aten kernels.
  kPartial,   // Each of those may list only some kernels, so a missing kernel proves nothing.
};

std::string_view name_of(Source source);

struct Key : KeyFacts {
  size_t index = 0;
  Source source = Source::kLive;

  bool is_device() const { return name == device; }
};

struct Op : OpFacts {
  std::string name;       // "aten::add"
  std::string full_name;  // "aten::add.Tensor"; a default overload has no suffix.
  std::string_view category;
  Strings traits;

  std::optional<size_t> entry;         // Its index in native_functions.yaml.
  Strings declared;                    // The keys that this entry declares a kernel for.
  const Op* delegate = nullptr;        // The out variant of a structured operator.
  const Op* generated_from = nullptr;  // The operator whose `autogen` made this one.

  // The other variants of the same operation, or null. None of them is the operator itself.
  const Op* functional = nullptr;
  const Op* inplace = nullptr;
  const Op* out = nullptr;

  bool has_tag(std::string_view tag) const { return contains(tags, tag); }
  bool has_trait(std::string_view trait) const { return contains(traits, trait); }
  const Registration* registration(std::string_view key) const;
  bool is_implicit_composite() const { return registration("CompositeImplicitAutograd"); }
  bool is_explicit_composite() const;

  // "add.Tensor"
  std::string_view local_name() const {
    return std::string_view(full_name).substr(schema.space.size() + 2);
  }
};

// "aten::add.Tensor", or "aten::mm" for the default overload.
std::string full_name_of(std::string_view name, std::string_view overload);

// Whether native_functions.yaml gives `op` a kernel of its own for `key`.
bool declares(const Op& op, const Key& key);

// The kind of kernel that runs `op` for `key`. A structured operator runs only where its out
// variant does.
Kernel kernel_of(const Op& op, const Key& key);

// Like kernel_of, but does not follow a structured operator to its out variant.
Kernel direct_kernel(const Op& op, const Key& key);

class Catalog {
 public:
  // Throws CatalogError if an operator is defined twice.
  Catalog(Snapshot snapshot, std::string source);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  const std::string& source() const { return source_; }
  const std::string& torch_version() const { return torch_version_; }
  const std::vector<Key>& keys() const { return keys_; }
  const std::vector<Op>& ops() const { return ops_; }  // Sorted by name, default overload first.
  const std::vector<FunctionFacts>& functions() const { return functions_; }
  bool has_native_functions() const { return has_native_functions_; }

  // Null if the catalog has no such overload.
  const Op* find(const std::string& full_name) const { return find_mutable(full_name); }
  const Op* find(std::string_view name, std::string_view overload) const {
    return find(full_name_of(name, overload));
  }
  std::span<const Op> overloads(std::string_view name) const;

  // Looks up a key by its exact name. Null if there is none.
  const Key* find_key(const std::string& name) const;

  // Like find_key, but ignores case, and accepts the name that a plugin gave to PrivateUse1.
  const Key* match_key(std::string_view input) const;

  // Like match_key, but throws a CatalogError that suggests the nearest name.
  const Key& key(std::string_view input) const;

  // CPU, CUDA, MPS, XPU and every other device in the build except Meta.
  std::vector<const Key*> main_devices() const;

 private:
  Op* find_mutable(const std::string& full_name) const;
  void link_declarations(const std::vector<NativeFacts>& natives);
  void link_siblings();
  void find_sources();

  std::string source_;
  std::string torch_version_;
  std::string private_backend_;
  std::vector<Key> keys_;
  std::vector<Op> ops_;
  std::vector<FunctionFacts> functions_;
  std::unordered_map<std::string, Op*> op_index_;
  std::unordered_map<std::string, size_t> key_index_;
  bool has_native_functions_ = false;
};

}  // namespace torchtap::catalog
