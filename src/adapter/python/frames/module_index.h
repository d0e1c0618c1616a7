// The named_modules() paths of the modules that have been called. It keeps none of them alive, runs
// no Python code, and needs the GIL.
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

  // Rises whenever a path that was given out may have become wrong. Needs no GIL.
  static uint64_t epoch() { return changes().load(std::memory_order_relaxed); }

  // Sets the module of `site` to the innermost of `calls`, which go from outermost to innermost.
  // `holders` are modules in whose methods those calls are made. The answer holds while all that it
  // adds to `witnesses` live. A leaf that no model holds counts as part of the module around it.
  void name(std::span<PyObject* const> calls, std::span<PyObject* const> holders, Site& site,
            std::vector<WeakRef>& witnesses);

  // Reads every model again, in case its modules were moved.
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

  static std::atomic<uint64_t>& changes() {
    static constinit std::atomic<uint64_t> count = 0;
    return count;
  }

  Root* owner_of(PyObject* module);
  Root& add_root(PyObject* module);
  bool is_passing(PyObject* module);
  void index(Root& root);
  void visit(Root& root, PyObject* module, PyObject* parent, std::string& path, int depth);
  void sweep();

  std::unordered_map<PyObject*, Root> roots_;
  std::unordered_map<PyObject*, PyObject*> owners_;  // The first root that was seen to hold each.
  size_t sweep_at_ = 0;
};

}  // namespace torchtap::adapter
