// Finds the named_modules() path of a module that is being called.
//
// A module does not know its parent. So the first module that is called outside any known model
// becomes a *root*, and all modules below it are indexed. If a later root contains an earlier one,
// the outer root's paths apply from then on. A root is indexed again when a call shows that its
// children have changed. The index keeps no module alive, runs no Python code, and needs the GIL.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <atomic>
#include <span>
#include <unordered_map>
#include <vector>

#include "adapter/python/frames/weak_ref.h"
#include "format/context.h"

namespace torchtap::adapter {

// Where a module is in its model. `root` is null if it belongs to none.
struct ModulePosition {
  PyObject* module = nullptr;
  PyObject* root = nullptr;
  Text path;
};

class ModuleIndex {
 public:
  static ModuleIndex& get();

  // Increases whenever a path that was returned may have become wrong. Needs no GIL.
  static uint64_t epoch() { return changes.load(std::memory_order_relaxed); }

  // The position of the innermost of `calls`, which go from outermost to innermost. `holders` are
  // the modules in whose methods those calls are made. The result stays valid while everything
  // added to `dependencies` is alive. A leaf module that belongs to no model counts as part of the
  // enclosing module, or of one outside `calls` if they are `enclosed`.
  ModulePosition locate(std::span<PyObject* const> calls, std::span<PyObject* const> holders,
                        bool enclosed, std::vector<WeakRef>& dependencies);

  // Its position in the models that are known already.
  ModulePosition find(PyObject* module);

  // Whether locate() would count `module` as part of `enclosing`. After the first time, the answer
  // takes the same time in a model of any size.
  bool is_temporary_in(PyObject* enclosing, PyObject* module);

  // Indexes every root again, in case its modules were moved.
  void refresh();

 private:
  // Most modules of a large model are indexed long before they are called, if they ever are. So a
  // member gets its weak reference and its path only when it is first looked up.
  struct Member {
    PyObject* module;  // Only compared until `self` is set.
    uint32_t parent;
    OwnedObject name;
    WeakRef self{};
    Text path{};
  };
  struct Root {
    WeakRef self;
    std::vector<Member> members;  // The root itself comes first.
    ska::flat_hash_map<PyObject*, uint32_t> indices;

    const Member* find(PyObject* module);
    bool confirm(Member& member);
    void add(PyObject* module, uint32_t parent, PyObject* name, int depth);
  };

  static inline constinit std::atomic<uint64_t> changes = 0;

  Root* owner_of(PyObject* module);
  Root& add_root(PyObject* module);
  bool is_temporary(PyObject* module);
  bool holds(PyObject* holder, PyObject* module);
  Root* adopt(std::span<PyObject* const> holders, PyObject* module);
  void index(Root& root);
  void sweep();

  std::unordered_map<PyObject*, Root> roots_;
  // Maps each module to the first root that was seen to contain it.
  ska::flat_hash_map<PyObject*, PyObject*> owners_;
  // Holders that were searched in vain for a module of some class, by a hash of both.
  std::unordered_map<uint64_t, WeakRef> searched_;
  size_t sweep_at_ = 0;
};

}  // namespace torchtap::adapter
