#include "adapter/python/frames/module_index.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "adapter/compat/torch_names.h"
#include "adapter/python/frames/loaded_torch.h"

namespace torchtap::adapter {
namespace {

constexpr int kMaxModuleDepth = 200;

// Calls `visit(name, child)` until it returns true. A TorchScript module shows no children.
template <typename Visit>
bool any_child(PyObject* module, const Visit& visit) {
  static PyObject* const key =
      PyUnicode_InternFromString(torch_name_c_str("python.module_children"));
  PyObject* fields = PyObject_GenericGetDict(module, nullptr);
  if (fields == nullptr) {
    PyErr_Clear();
    return false;
  }
  PyObject* children = PyDict_GetItem(fields, key);
  Py_DECREF(fields);
  if (children == nullptr || !PyDict_Check(children)) return false;
  PyObject* name = nullptr;
  PyObject* child = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(children, &next, &name, &child) != 0;) {
    if (PyObject_TypeCheck(child, LoadedTorch::get().module_type) && visit(name, child))
      return true;
  }
  return false;
}

bool holds(PyObject* holder, PyObject* module) {
  std::vector<PyObject*> waiting{holder};
  std::unordered_set<PyObject*> seen;
  while (!waiting.empty()) {
    PyObject* parent = waiting.back();
    waiting.pop_back();
    const bool found = any_child(parent, [&](PyObject* /*name*/, PyObject* child) {
      if (seen.insert(child).second) waiting.push_back(child);
      return child == module;
    });
    if (found) return true;
  }
  return false;
}

Text class_of(PyObject* module) {
  const std::string_view name = Py_TYPE(module)->tp_name;
  return Text::intern(name.substr(name.rfind('.') + 1));
}

}  // namespace

ModuleIndex& ModuleIndex::get() {
  static auto* index = new ModuleIndex();
  return *index;
}

const ModuleIndex::Member* ModuleIndex::Root::find(PyObject* module) const {
  const auto found = members.find(module);
  if (found == members.end() || !found->second.self.alive() || !found->second.parent.alive()) {
    return nullptr;
  }
  return &found->second;
}

void ModuleIndex::name(std::span<PyObject* const> calls, std::span<PyObject* const> holders,
                       OriginRecord& record, std::vector<WeakRef>& dependencies) {
  if (owners_.size() + roots_.size() > sweep_at_) sweep();
  std::vector<Root*> roots;
  PyObject* enclosing = nullptr;
  for (PyObject* module : calls) {
    dependencies.emplace_back(module);
    const auto has_module = [module](const Root* root) { return root->find(module) != nullptr; };
    if (!roots.empty() && std::ranges::none_of(roots, has_module) && holds(enclosing, module)) {
      for (Root* root : roots) index(*root);
    }
    const auto known = std::ranges::find_if(roots, has_module);
    Root* root = known != roots.end() ? *known : owner_of(module);
    if (root == nullptr || (roots.empty() && root->self.get() == module)) {
      const auto holder = std::ranges::find_if(
          holders, [module](PyObject* outer) { return outer != module && holds(outer, module); });
      if (holder != holders.end()) {
        add_root(*holder);
        root = owner_of(module);
      }
    }
    if (root == nullptr) {
      if (record.module.key != 0 && is_temporary(module)) continue;
      root = &add_root(module);
    }
    const Member* member = root->find(module);
    if (member == nullptr) continue;
    roots.push_back(root);
    enclosing = module;
    dependencies.push_back(member->parent);
    dependencies.push_back(root->self);
    record.module = member->path;
    record.module_class = class_of(module);
    record.root_class = class_of(root->self.get());
  }
}

// Whether the module was made for one call, as in `nn.ReLU()(x)` or `self.layers[:2](x)`.
bool ModuleIndex::is_temporary(PyObject* module) {
  const bool slice = Py_TYPE(module) == LoadedTorch::get().sequential_type;
  return !any_child(module, [&](PyObject* /*name*/, PyObject* child) {
    return !slice || owner_of(child) == nullptr;
  });
}

// The outermost live root that holds `module`, which may be that root itself.
ModuleIndex::Root* ModuleIndex::owner_of(PyObject* module) {
  const auto holding = [&](PyObject* candidate) -> Root* {
    const auto found = roots_.find(candidate);
    if (found == roots_.end() || found->second.self.get() == nullptr) return nullptr;
    Root& root = found->second;
    const auto member = root.members.find(module);
    if (member != root.members.end() && !member->second.parent.alive()) index(root);
    return root.find(module) != nullptr ? &root : nullptr;
  };
  Root* best = holding(module);
  PyObject* inner = module;
  for (int depth = 0; depth < kMaxModuleDepth; ++depth) {
    const auto owner = owners_.find(inner);
    if (owner == owners_.end()) break;
    inner = owner->second;
    Root* outer = holding(inner);
    if (outer == nullptr) break;
    best = outer;
  }
  return best;
}

ModuleIndex::Root& ModuleIndex::add_root(PyObject* module) {
  Root& root = roots_[module];
  if (!root.self.alive()) root = {WeakRef(module), {}};
  index(root);
  return root;
}

void ModuleIndex::index(Root& root) {
  PyObject* self = root.self.get();
  if (self == nullptr) return;
  const auto before = std::exchange(root.members, {});
  std::string path;
  visit(root, self, self, path, 0);

  bool changed = std::ranges::any_of(before, [&](const auto& old) {
    const Member* now = root.find(old.first);
    return old.second.self.alive() && (now == nullptr || now->path.key != old.second.path.key);
  });
  for (const auto& [module, member] : root.members) {
    if (module == self) continue;
    PyObject*& owner = owners_[module];
    const auto other = roots_.find(owner);
    if (other != roots_.end() && other->second.self.alive() && other->second.find(module)) continue;
    owner = self;
    // A module that was taken for a root turns out to be part of this model.
    const auto own = roots_.find(module);
    changed |= own != roots_.end() && own->second.self.alive();
  }
  if (changed) ++changes;
}

// In the order of named_modules(), which gives a shared module its first name.
void ModuleIndex::visit(Root& root, PyObject* module, PyObject* parent, std::string& path,
                        int depth) {
  if (root.members.contains(module) || depth == kMaxModuleDepth) return;
  root.members.emplace(module, Member{WeakRef(module), WeakRef(parent), Text::intern(path)});
  const size_t length = path.size();
  any_child(module, [&](PyObject* name, PyObject* child) {
    path.append(depth == 0 ? "" : ".").append(bytes_of(name));
    visit(root, child, module, path, depth + 1);
    path.resize(length);
    return false;
  });
}

void ModuleIndex::refresh() {
  sweep();
  for (auto& [address, root] : roots_) index(root);
}

void ModuleIndex::sweep() {
  std::erase_if(roots_, [](const auto& root) { return !root.second.self.alive(); });
  std::erase_if(owners_, [this](const auto& owner) {
    const auto root = roots_.find(owner.second);
    return root == roots_.end() || !root->second.members.contains(owner.first);
  });
  sweep_at_ = 2 * (owners_.size() + roots_.size()) + 256;
}

}  // namespace torchtap::adapter
