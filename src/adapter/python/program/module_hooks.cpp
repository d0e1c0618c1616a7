#include "adapter/python/program/module_hooks.h"

#include <vector>

#include "adapter/python/frames/describe.h"
#include "adapter/python/frames/module_calls.h"
#include "adapter/python/frames/module_fields.h"
#include "adapter/python/program/models.h"
#include "adapter/python/program/optimizers.h"
#include "adapter/python/program/quietly.h"

namespace torchtap::adapter {
namespace {

ternaryfunc python_call_slot = nullptr;  // CPython's, which calls `__call__`.

// The position of a module that has been called, while `epoch` is current.
struct CalledModule {
  WeakRef self;
  WeakRef root;
  uint64_t epoch = 0;
  Text path;
  std::shared_ptr<Model> model;
};

ska::flat_hash_map<PyObject*, CalledModule>& called_modules() {
  static auto* modules = new ska::flat_hash_map<PyObject*, CalledModule>();
  return *modules;
}

const CalledModule* find_called(PyObject* module) {
  const auto found = called_modules().find(module);
  if (found == called_modules().end()) return nullptr;
  const CalledModule& called = found->second;
  return called.epoch == ModuleIndex::epoch() && called.self.alive() && called.root.alive()
             ? &called
             : nullptr;
}

// Names the tensors of a module that is being called, and ends the setup if it is part of a model.
std::shared_ptr<Model> meet(const ModulePosition& position) {
  static size_t sweep_at = 0;
  auto& modules = called_modules();
  if (modules.size() > sweep_at) {
    for (auto known = modules.begin(); known != modules.end();) {
      known = known->second.self.alive() ? std::next(known) : modules.erase(known);
    }
    sweep_at = 2 * modules.size() + 256;
  }
  std::shared_ptr<Model> model = Model::of(position.root);
  modules[position.module] = {WeakRef(position.module), WeakRef(position.root),
                              ModuleIndex::epoch(), position.path, model};
  const bool was_named = model->is_named();
  model->name(position);
  if (!was_named && model->has_parameters()) optimizers::name_all_state();
  if (model->has_parameters() && is_in_setup() && !is_constructing_module()) end_setup();
  return model;
}

// For a module that is new, or whose tensors lack names. Returns whether it is temporary.
[[gnu::noinline]] bool examine(PyObject* module, std::span<const ModuleCall> enclosing) {
  const QuietGil gil;
  ModuleIndex& index = ModuleIndex::get();
  const auto outer =
      std::ranges::find(enclosing.rbegin(), enclosing.rend(), false, &ModuleCall::temporary);
  if (outer != enclosing.rend() && index.is_temporary_in(outer->module, module)) return true;
  ModulePosition position = index.find(module);
  if (position.root == nullptr || position.root == module) {
    const bool bare = !has_own_tensors(module) && !any_child(module, [](auto...) { return true; });
    if (bare) return false;
    position = locate_entered_module(module);
  }
  if (position.module == module && position.root != nullptr) meet(position)->announce();
  return false;
}

void enter(PyObject* module, std::vector<ModuleCall>& calls) {
  static PyObject* const training_key = PyUnicode_InternFromString("training");
  PyObject* fields = fields_of(module);
  const PyObject* training = item_of(fields, training_key);
  ModuleCall call{.module = module, .caller = top_of(PyThreadState_Get())};
  if (training == Py_True) call.mode = kContextTraining;
  if (training == Py_False) call.mode = kContextEvaluating;

  const CalledModule* called = find_called(module);
  if (called != nullptr && called->model->is_named() && has_named_tensors(fields) &&
      !(called->model->has_parameters() && is_in_setup())) [[likely]] {
    called->model->count_call();
    called->model->announce();
  } else {
    if (called != nullptr) called->model->count_call();
    call.temporary = examine(module, calls);
  }
  calls.push_back(call);
}

// The tensors in tuples, lists, dicts and dataclasses. Other objects, such as a cache, are state.
void collect_tensors(PyObject* value, int depth, size_t& budget,
                     std::vector<const at::Tensor*>& tensors) {
  constexpr int kMaxDepth = 8;
  static PyObject* const dataclass_key = PyUnicode_InternFromString("__dataclass_fields__");
  if (const at::Tensor* tensor = tensor_in(value)) return tensors.push_back(tensor);
  const auto collect = [&](PyObject* /*key*/, PyObject* item) {
    if (budget == 0 || depth == kMaxDepth) return true;
    collect_tensors(item, depth + 1, --budget, tensors);
    return false;
  };
  if (PyTuple_Check(value) || PyList_Check(value)) {
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(value); ++index) {
      if (collect(nullptr, PySequence_Fast_GET_ITEM(value, index))) return;
    }
  } else if (PyDict_Check(value)) {
    any_item(value, collect);
  } else if (class_attribute(value, dataclass_key) != nullptr) {
    any_item(fields_of(value), collect);
  }
}

void record_result(PyObject* module, PyObject* result) {
  constexpr size_t kMaxItems = 65'536;
  size_t budget = kMaxItems;
  std::vector<const at::Tensor*> tensors;
  collect_tensors(result, 0, budget, tensors);
  if (tensors.empty()) return;
  const CalledModule* called = find_called(module);
  record_event(EventKind::kReturned, called != nullptr ? called->path.view : "",
               called != nullptr ? called->model->number() : -1, tensors);
}

PyObject* call_module(PyObject* module, PyObject* arguments, PyObject* keywords) {
  if (recording_period.load(std::memory_order_relaxed) == 0) {
    return python_call_slot(module, arguments, keywords);
  }
  std::vector<ModuleCall>& calls = module_calls();
  const size_t depth = calls.size();
  quietly([&] { enter(module, calls); });
  PyObject* result = python_call_slot(module, arguments, keywords);
  // Greenlets can end calls in any order.
  if (calls.size() > depth) calls.resize(depth);
  if (depth == 0 && result != nullptr) quietly([&] { record_result(module, result); });
  return result;
}

void hook_subclasses(PyTypeObject* type) {
  static PyObject* const method =
      PyObject_GetAttrString(reinterpret_cast<PyObject*>(&PyType_Type), "__subclasses__");
  hook_class(type);
  const OwnedObject subclasses(PyObject_CallOneArg(method, reinterpret_cast<PyObject*>(type)));
  if (!subclasses) return PyErr_Clear();
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(subclasses.get()); ++index) {
    hook_subclasses(reinterpret_cast<PyTypeObject*>(PyList_GET_ITEM(subclasses.get(), index)));
  }
}

// The classes that were hooked when they were first constructed, the latest last.
std::vector<WeakRef>& constructed_classes() {
  static auto* classes = new std::vector<WeakRef>();
  return *classes;
}

// Called for each stack that is new, with the innermost module that it calls. That catches calls
// that the hook has missed, and tensors that were replaced after the call began.
void on_new_stack(const ModulePosition& position) {
  if (recording_period == 0) return;
  if (position.root != nullptr) {
    hook_class(Py_TYPE(position.module));
    meet(position);
  } else if (is_in_setup()) {
    // FSDP2 and parametrizations give a module a new subclass of its class, and construct nothing.
    for (const WeakRef& type : constructed_classes()) {
      if (PyObject* alive = type.get()) hook_subclasses(reinterpret_cast<PyTypeObject*>(alive));
    }
  }
}

}  // namespace

void hook_module_classes() {
  python_call_slot = LoadedTorch::get().module_type->tp_call;
  hook_subclasses(LoadedTorch::get().module_type);
  module_observer = &on_new_stack;
}

void hook_class(PyTypeObject* type) {
  if (type->tp_call == python_call_slot) type->tp_call = &call_module;
}

void hook_class_being_constructed() {
  constexpr size_t kMaxClasses = 32;
  RawFrame* frame = running_frame(top_of(PyThreadState_Get()));
  if (frame == nullptr || code_of(frame)->co_argcount == 0) return;
  PyObject* module = argument_of(frame, 0);
  if (!is_module(module) || Py_TYPE(module)->tp_call != python_call_slot) return;
  hook_class(Py_TYPE(module));
  const QuietGil gil;
  std::vector<WeakRef>& classes = constructed_classes();
  if (classes.size() == kMaxClasses) classes.erase(classes.begin());
  classes.emplace_back(reinterpret_cast<PyObject*>(Py_TYPE(module)));
}

}  // namespace torchtap::adapter
