#include "adapter/python/frames/module_index.h"

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <string>

#include "adapter/python/frames/module_fields.h"
#include "base/words.h"

namespace torchtap::adapter {
namespace {

// Searches the first `limit` modules below `holder`, nearest first.
bool is_below(PyObject* holder, PyObject* module, size_t limit) {
  c10::SmallVector<PyObject*, 32> waiting{holder};
  ska::flat_hash_set<PyObject*> parents;  // Against cycles, which a limit ends by itself.
  for (size_t next = 0; next < waiting.size() && waiting.size() <= limit; ++next) {
    PyObject* children = children_of(waiting[next]);
    if (children == nullptr || !PyDict_Check(children) || PyDict_GET_SIZE(children) == 0 ||
        (limit == SIZE_MAX && !parents.insert(waiting[next]).second)) {
      continue;
    }
    any_item(children, [&](PyObject* /*name*/, PyObject* child) {
      if (is_module(child)) waiting.push_back(child);
      return child == module || waiting.size() > limit;
    });
    if (waiting.back() == module) return true;
  }
  return false;
}

}  // namespace

ModuleIndex& ModuleIndex::get() {
  static auto* index = new ModuleIndex();
  return *index;
}

const ModuleIndex::Member* ModuleIndex::Root::find(PyObject* module) {
  const auto found = indices.find(module);
  if (found == indices.end()) return nullptr;
  Member& member = members[found->second];
  return confirm(member) && members[member.parent].self.alive() ? &member : nullptr;
}

// Whether the member is alive. The first time, that is known from its parent still holding it.
bool ModuleIndex::Root::confirm(Member& member) {
  if (member.path.key != 0) return member.self.alive();
  Member& parent = members[member.parent];
  PyObject* holder = confirm(parent) ? parent.self.get() : nullptr;
  if (holder == nullptr || item_of(children_of(holder), member.name.get()) != member.module) {
    return false;
  }
  std::string path(parent.path.view);
  path.append(member.parent == 0 ? "" : ".").append(bytes_of(member.name.get()));
  member.self = WeakRef(member.module);
  member.path = Text::intern(path);
  return member.self.alive();
}

// In the order of named_modules(), which gives a shared module its first name.
void ModuleIndex::Root::add(PyObject* module, uint32_t parent, PyObject* name, int depth) {
  const auto index = static_cast<uint32_t>(members.size());
  if (depth == kMaxModuleDepth || !indices.emplace(module, index).second) return;
  members.push_back({module, parent, OwnedObject(Py_XNewRef(name))});
  any_child(module, [&](PyObject* key, PyObject* child) {
    if (PyUnicode_CheckExact(key)) add(child, index, key, depth + 1);
    return false;
  });
}

ModulePosition ModuleIndex::locate(std::span<PyObject* const> calls,
                                   std::span<PyObject* const> holders, bool enclosed,
                                   std::vector<WeakRef>& dependencies) {
  if (owners_.size() + roots_.size() + searched_.size() > sweep_at_) sweep();
  std::vector<Root*> roots;
  ModulePosition position;
  for (PyObject* module : calls) {
    const auto has_module = [module](Root* root) { return root->find(module) != nullptr; };
    if (!roots.empty() && std::ranges::none_of(roots, has_module) &&
        holds(position.module, module)) {
      for (Root* root : roots) index(*root);
    }
    const auto known = std::ranges::find_if(roots, has_module);
    Root* root = known != roots.end() ? *known : owner_of(module);
    if (root == nullptr || (roots.empty() && root->self.get() == module)) {
      if (Root* outer = adopt(holders, module)) root = outer;
    }
    if (root == nullptr && !((enclosed || !roots.empty()) && is_temporary(module))) {
      root = &add_root(module);
    }
    const Member* member = root != nullptr ? root->find(module) : nullptr;
    if (member == nullptr) {
      dependencies.emplace_back(module);
      continue;
    }
    dependencies.push_back(member->self);
    if (PyObject* parent = root->members[member->parent].module; parent != position.module) {
      dependencies.push_back(root->members[member->parent].self);
    }
    if (std::ranges::find(roots, root) == roots.end()) {
      roots.push_back(root);
      dependencies.push_back(root->self);
    }
    position = {module, root->self.get(), member->path};
  }
  return position;
}

ModulePosition ModuleIndex::find(PyObject* module) {
  Root* root = owner_of(module);
  const Member* member = root != nullptr ? root->find(module) : nullptr;
  if (member == nullptr) return {module, nullptr, {}};
  return {module, root->self.get(), member->path};
}

bool ModuleIndex::is_temporary_in(PyObject* enclosing, PyObject* module) {
  return owner_of(module) == nullptr && is_temporary(module) && !holds(enclosing, module);
}

// Whether the module was made for one call, as in `nn.ReLU()(x)` or `self.layers[:2](x)`.
bool ModuleIndex::is_temporary(PyObject* module) {
  const bool slice = Py_TYPE(module) == LoadedTorch::get().sequential_type;
  return !any_child(module, [&](PyObject* /*name*/, PyObject* child) {
    return !slice || owner_of(child) == nullptr;
  });
}

// Code that makes a module for each call would have its whole model searched each time. So after
// one search in vain for a class, only the modules nearest to the holder are searched.
bool ModuleIndex::holds(PyObject* holder, PyObject* module) {
  constexpr size_t kNearbyModules = 16;
  const uint64_t key =
      mix(reinterpret_cast<uintptr_t>(holder), reinterpret_cast<uintptr_t>(Py_TYPE(module)));
  const auto searched = searched_.find(key);
  if (searched != searched_.end() && searched->second.alive()) {
    return is_below(holder, module, kNearbyModules);
  }
  if (is_below(holder, module, SIZE_MAX)) return true;
  searched_[key] = WeakRef(holder);
  return false;
}

// The root of `module` if one of `holders` holds it. A holder is indexed whole, even if it does
// not, because holds() would no longer search all of it for the next module of that class.
ModuleIndex::Root* ModuleIndex::adopt(std::span<PyObject* const> holders, PyObject* module) {
  for (PyObject* holder : holders) {
    if (holder == module) continue;
    if (owner_of(holder) == nullptr ? add_root(holder).find(module) != nullptr
                                    : holds(holder, module) && add_root(holder).find(module)) {
      return owner_of(module);
    }
  }
  return nullptr;
}

// The outermost live root that holds `module`, which may be that root itself.
ModuleIndex::Root* ModuleIndex::owner_of(PyObject* module) {
  const auto holding = [&](PyObject* candidate) -> Root* {
    const auto found = roots_.find(candidate);
    if (found == roots_.end() || found->second.self.get() == nullptr) return nullptr;
    Root& root = found->second;
    if (root.find(module) != nullptr) return &root;
    if (root.indices.count(module) == 0) return nullptr;
    index(root);  // The module has moved, or has died and left its address to another.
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
  if (!root.self.alive()) root = {WeakRef(module), {}, {}};
  index(root);
  return root;
}

void ModuleIndex::index(Root& root) {
  PyObject* self = root.self.get();
  if (self == nullptr) return;
  const std::vector<Member> before = std::exchange(root.members, {});
  root.indices.clear();
  root.add(self, 0, nullptr, 0);
  root.members[0].self = root.self;
  root.members[0].path = Text::intern("");

  bool changed = std::ranges::any_of(before, [&](const Member& old) {
    if (!old.self.alive()) return false;
    const Member* now = root.find(old.module);
    return now == nullptr || now->path.key != old.path.key;
  });
  owners_.reserve(root.members.size());
  for (const Member& member : std::span(root.members).subspan(1)) {
    PyObject*& owner = owners_[member.module];
    if (owner != nullptr) {
      const auto other = roots_.find(owner);
      if (other != roots_.end() && other->second.self.alive() &&
          (owner == self || other->second.find(member.module) != nullptr)) {
        continue;
      }
    }
    owner = self;
    // A module that was taken for a root turns out to be part of this model.
    const auto own = roots_.find(member.module);
    changed |= own != roots_.end() && own->second.self.alive();
  }
  if (changed) ++changes;
}

void ModuleIndex::refresh() {
  searched_.clear();
  sweep();
  for (auto& [address, root] : roots_) index(root);
}

void ModuleIndex::sweep() {
  std::erase_if(roots_, [](const auto& root) { return !root.second.self.alive(); });
  std::erase_if(searched_, [](const auto& holder) { return !holder.second.alive(); });
  for (auto owner = owners_.begin(); owner != owners_.end();) {
    const auto root = roots_.find(owner->second);
    const bool stale = root == roots_.end() || root->second.indices.count(owner->first) == 0;
    owner = stale ? owners_.erase(owner) : std::next(owner);
  }
  sweep_at_ = 2 * (owners_.size() + roots_.size() + searched_.size()) + 256;
}

}  // namespace torchtap::adapter
