// Finds the named_modules() path of a module that is being called.
//
// A module does not know its parent. So the first module that is called outside any known model
// becomes a *root*, and all modules below it are indexed with their paths. If a later root contains
// an earlier one, the outer root's paths apply from then on. A root is indexed again when a call
// shows that its children have changed. The index keeps no module alive, runs no Python code, and
// needs the GIL.
#pragma once

#include "adapter/compat/cpython.h"

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "adapter/python/frames/weak_ref.h"
#include "format/context.h"

namespace torchtap::adapter {

class ModuleIndex {
 public:
  static ModuleIndex& get();

  // Increases whenever a path that was returned may have become wrong. Needs no GIL.
  static uint64_t epoch() { return changes.load(std::memory_order_relaxed); }

  // Sets the module of `record` to the innermost of `calls`, which go from outermost to innermost.
  // `holders` are the modules in whose methods those calls are made. The result stays valid while
  // everything added to `dependencies` is alive. A leaf module that belongs to no model counts as
  // part of the enclosing module.
  void name(std::span<PyObject* const> calls, std::span<PyObject* const> holders,
            OriginRecord& record, std::vector<WeakRef>& dependencies);

  // Indexes every root again, in case its modules were moved.
  void refresh();

 private:
  struct Member {
    WeakRef self;
    WeakRef parent;
    Text path;
  };
  struct Root {
    WeakRef self;
    std::unordered_map<PyObject*, Member> members;

    const Member* find(PyObject* module) const;
  };

  static inline constinit std::atomic<uint64_t> changes = 0;

  Root* owner_of(PyObject* module);
  Root& add_root(PyObject* module);
  bool is_temporary(PyObject* module);
  void index(Root& root);
  void visit(Root& root, PyObject* module, PyObject* parent, std::string& path, int depth);
  void sweep();

  std::unordered_map<PyObject*, Root> roots_;
  // Maps each module to the first root that was seen to contain it.
  std::unordered_map<PyObject*, PyObject*> owners_;
  size_t sweep_at_ = 0;
};

}  // namespace torchtap::adapter
