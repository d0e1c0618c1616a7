#include "adapter/python/program/optimizers.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "adapter/python/frames/module_fields.h"
#include "adapter/python/program/models.h"

namespace torchtap::adapter::optimizers {
namespace {

struct KnownOptimizer {
  WeakRef self;
  int64_t number = 0;
  uint64_t numbered_in = 0;  // A count of fresh_starts.
  // As of its last step.
  uint64_t period = 0;
  uint64_t renamings = 0;
  size_t gradients = 0;
  size_t unnamed = 0;
  bool owes_event = false;
  // The position in `state`, for PyDict_Next, of the entry that the optimizer was last seen to add.
  Py_ssize_t newest_state = 0;
};

using KnownOptimizers = std::unordered_map<PyObject*, KnownOptimizer>;

KnownOptimizers& known_optimizers() {
  static auto* all = new KnownOptimizers();
  return *all;
}

KnownOptimizer& known_optimizer(PyObject* optimizer) {
  static int64_t count = 0;
  static uint64_t starts = 0;
  if (const uint64_t now = fresh_starts; std::exchange(starts, now) != now) count = 0;
  KnownOptimizers& all = known_optimizers();
  if (const auto found = all.find(optimizer);
      found != all.end() && found->second.self.alive() && found->second.numbered_in == starts) {
    return found->second;
  }
  std::erase_if(all, [](const auto& known) { return !known.second.self.alive(); });
  return all[optimizer] = {WeakRef(optimizer), count++, starts};
}

// The `self` of the innermost frame that has an optimizer in a variable of that name, or null.
PyObject* stepping_optimizer() {
  static PyObject* const name = PyUnicode_InternFromString("self");  // Code interns its names.
  for (RawFrame* frame = running_frame(top_of(PyThreadState_Get())); frame != nullptr;
       frame = running_frame(caller_of(frame))) {
    PyCodeObject* code = code_of(frame);
    for (int index = 0; index < code->co_nlocals; ++index) {
      if (PyTuple_GET_ITEM(local_names(code), index) != name) continue;
      PyObject* self = argument_of(frame, index);
      if (self != nullptr && PyObject_TypeCheck(self, base_class)) return self;
      break;
    }
  }
  return nullptr;
}

PyObject* state_of(PyObject* optimizer) {
  static PyObject* const key = PyUnicode_InternFromString("state");
  PyObject* state = item_of(fields_of(optimizer), key);
  return state != nullptr && PyDict_Check(state) ? state : nullptr;
}

template <typename Visit>
void for_each_in_list(PyObject* list, const Visit& visit) {
  if (list == nullptr || !PyList_Check(list)) return;
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(list); ++index) {
    visit(PyList_GET_ITEM(list, index));
  }
}

template <typename Visit>
void for_each_parameter(PyObject* optimizer, const Visit& visit) {
  static PyObject* const groups = PyUnicode_InternFromString("param_groups");
  static PyObject* const parameters = PyUnicode_InternFromString("params");
  for_each_in_list(item_of(fields_of(optimizer), groups), [&](PyObject* group) {
    for_each_in_list(item_of(group, parameters), [&](PyObject* parameter) {
      if (const at::Tensor* tensor = tensor_in(parameter)) visit(parameter, *tensor);
    });
  });
}

// Names the state from the entry at `position` on, which moves to the last entry. `state` is walked
// rather than asked for a parameter, because hashing a tensor runs Python code. Returns whether any
// tensor got a name that it lacked.
bool name_state(PyObject* optimizer, Py_ssize_t& position, bool renames) {
  PyObject* state = state_of(optimizer);
  bool found = false;
  PyObject* parameter = nullptr;
  PyObject* entries = nullptr;
  for (Py_ssize_t next = position, start = next;
       state != nullptr && PyDict_Next(state, &next, &parameter, &entries) != 0; start = next) {
    position = start;
    any_item(entries, [&](PyObject* key, PyObject* value) {
      const at::Tensor* tensor = tensor_in(value);
      if (tensor == nullptr || tensor_in(parameter) == nullptr) return false;
      const NameId old = name_of(*tensor);
      if (old != 0 && !(renames && name_record(old).kind == TensorKind::kOptimizerState)) {
        return false;
      }
      const NameId name = state_name(name_of(*tensor_in(parameter)), key);
      name_tensor(value, name);
      found |= old == 0 && name != 0;
      return false;
    });
  }
  return found;
}

void list_parameters(PyObject* optimizer, const KnownOptimizer& known) {
  std::vector<const at::Tensor*> tensors;
  for_each_parameter(optimizer, [&](PyObject* /*parameter*/, const at::Tensor& tensor) {
    tensors.push_back(&tensor);
  });
  record_event(EventKind::kOptimizerStep, class_name_of(optimizer), known.number, tensors);
}

}  // namespace

OptimizerStep begin_optimizer_step() {
  PyObject* optimizer = stepping_optimizer();
  if (optimizer == nullptr) return {};
  KnownOptimizer& known = known_optimizer(optimizer);
  const uint64_t period = recording_period;
  if (period == 0) return {};
  const bool first = std::exchange(known.period, period) != period;

  size_t parameters = 0;
  size_t gradients = 0;
  const auto name_parameters = [&] {
    size_t unnamed = parameters = gradients = 0;
    for_each_parameter(optimizer, [&](PyObject* parameter, const at::Tensor& tensor) {
      ++parameters;
      const NameId name = name_of(tensor);
      unnamed += name == 0 ? 1 : 0;
      gradients += gradient_of(tensor) != nullptr ? 1 : 0;
      if (is_subclass(tensor)) name_tensor(parameter, name);
      name_gradient(parameter, name);
    });
    return unnamed;
  };
  size_t unnamed = name_parameters();
  if (unnamed != 0 && (first || unnamed > known.unnamed)) {
    Model::name_all();
    unnamed = known.unnamed = name_parameters();
  }

  known.newest_state = 0;
  const bool renamed = std::exchange(known.renamings, renamings()) != renamings();
  // An optimizer that replaces its state tensors has unnamed ones at every step.
  const bool replaces = name_state(optimizer, known.newest_state, renamed);
  const bool more_gradients = gradients > known.gradients;
  known.gradients = std::max(known.gradients, gradients);
  // Lightning calls the model only in the step's closure, so the names may be yet to come.
  known.owes_event = first && unnamed == parameters;
  if (!known.owes_event) list_parameters(optimizer, known);
  const bool changes = first || replaces || more_gradients;
  PyObject* state = state_of(optimizer);
  const bool complete = state != nullptr && std::cmp_equal(PyDict_GET_SIZE(state), parameters);
  return {changes, changes && !complete};
}

void name_new_optimizer_state() {
  if (PyObject* optimizer = stepping_optimizer()) {
    name_state(optimizer, known_optimizer(optimizer).newest_state, false);
  }
}

void end_optimizer_step() {
  PyObject* optimizer = stepping_optimizer();
  if (optimizer == nullptr) return;
  Py_ssize_t start = 0;
  name_state(optimizer, start, false);
  KnownOptimizer& known = known_optimizer(optimizer);
  if (std::exchange(known.owes_event, false)) list_parameters(optimizer, known);
}

void name_all_state() {
  for (const auto& [optimizer, known] : known_optimizers()) {
    Py_ssize_t start = 0;
    if (known.self.alive()) name_state(optimizer, start, true);
  }
}

}  // namespace torchtap::adapter::optimizers
