// Starts watching what the program does outside the dispatcher. It stays on for the life of the
// process, and only passes calls on while nothing is being recorded.
#include "adapter/compat/torch_names.h"
#include "adapter/origin/locator.h"
#include "adapter/python/program/autograd_nodes.h"
#include "adapter/python/program/exceptions.h"
#include "adapter/python/program/exported_tensors.h"
#include "adapter/python/program/models.h"
#include "adapter/python/program/module_hooks.h"
#include "adapter/python/program/optimizers.h"
#include "adapter/python/program/watched_function.h"

namespace torchtap::adapter {
namespace {

class PythonProgram final : public Program {
 public:
  void await_exception() override { await_python_exception(); }

  OptimizerStep begin_optimizer_step() override {
    OptimizerStep step;
    with_frames([&] { step = optimizers::begin_optimizer_step(); });
    return step;
  }
  void name_new_optimizer_state() override { with_frames(optimizers::name_new_optimizer_state); }
  void end_optimizer_step() override { with_frames(optimizers::end_optimizer_step); }

  SlotSearch find_saved_slots(const void* node, std::string_view name,
                              std::vector<SavedSlot>& slots) override {
    if (is_finalizing()) return SlotSearch::kFailed;
    const QuietGil gil;
    return find_slots_of_node(node, name, slots);
  }

 private:
  template <typename Action>
  static void with_frames(const Action& action) {
    if (Locator::top_frame() == nullptr) return;
    const QuietGil gil;
    quietly(action);
  }
};

void after_backward(PyObject* /*engine*/, PyObject* result) {
  if (recording_period == 0) return;
  if (result == nullptr) return record_backward_exception();
  // FSDP2 assigns the gradients of its shards itself, without AccumulateGrad.
  const QuietGil gil;
  Model::name_sharded_gradients();
}

void after_graph_replay(PyObject* /*graph*/, PyObject* /*result*/) { graph_replayed(); }

void after_storage_resize(PyObject* storage, PyObject* result) {
  if (result == nullptr || !records_memory()) return;
  static PyObject* const key =
      PyUnicode_InternFromString(torch_name_c_str("python.storage_address"));
  const QuietGil gil;
  const OwnedObject address = plain_attribute(storage, key);
  if (void* resized = address ? PyLong_AsVoidPtr(address.get()) : nullptr) storage_resized(resized);
}

// nn.Module's constructor calls it.
void after_usage_log(PyObject* /*event*/, PyObject* result) {
  if (result != nullptr) hook_class_being_constructed();
}

void watch_program(PyObject* settings) {
  PyObject* functions = nullptr;
  if (PyArg_ParseTuple(settings, "O!O!O!O!", &PyType_Type, &tensor_class, &PyType_Type,
                       &optimizers::base_class, &PyDict_Type, &node_classes, &PyDict_Type,
                       &functions) == 0) {
    return;
  }
  Py_INCREF(node_classes);
  using Watch = std::pair<const char*, bool (*)(PyObject*)>;
  for (const auto& [name, watch] :
       {Watch{"numpy", WatchedMethod<after_numpy>::watch},
        Watch{"untyped_storage", WatchedMethod<after_untyped_storage>::watch},
        Watch{"data_ptr", WatchedMethod<after_data_ptr>::watch},
        Watch{"resize_", WatchedMethod<after_storage_resize>::watch},
        Watch{"apply", WatchedMethod<after_function_apply>::watch},
        Watch{"run_backward", WatchedMethod<after_backward>::watch},
        Watch{"to_dlpack", WatchedFunction<after_to_dlpack>::watch},
        Watch{"to_dlpack_versioned", WatchedFunction<after_to_dlpack, 1>::watch},
        Watch{"replay", WatchedFunction<after_graph_replay>::watch},
        Watch{"log_usage", WatchedFunction<after_usage_log>::watch}}) {
    // If the program has patched it, the trace lacks that fact. The self-test covers torch's own.
    if (PyObject* function = PyDict_GetItemString(functions, name)) watch(function);
  }
  hook_module_classes();
  static PythonProgram program;
  Program::instance = &program;
}

}  // namespace
}  // namespace torchtap::adapter

// Takes the tuple that python/torchtap/_adapter/names.py builds. Sets a Python exception on
// failure.
extern "C" [[gnu::visibility("default")]] void torchtap_watch_program(PyObject* settings) {
  if (torchtap::adapter::Program::instance == nullptr) torchtap::adapter::watch_program(settings);
}
