// State of the whole Python process, and the entry points that are called with the GIL.
#include "adapter/compat/cpython.h"

#include <atomic>

#include "adapter/compat/torch_names.h"
#include "adapter/origin/locator.h"
#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/frames/module_index.h"

namespace torchtap::adapter {
namespace {

constinit std::atomic<int64_t> learned_rank = -1;
PyObject* alarm_handler = nullptr;

// Steals the reference to `object`. Returns null if `object` is null.
PyObject* attribute(PyObject* object, const char* name) {
  if (object == nullptr) return nullptr;
  PyObject* value = PyObject_GetAttrString(object, name);
  Py_DECREF(object);
  return value;
}

}  // namespace

void learn_rank() {
  if (learned_rank >= 0) return;
  PyObject* module =
      PyDict_GetItemString(PyImport_GetModuleDict(), torch_name_c_str("distributed.module"));
  PyObject* world = attribute(Py_XNewRef(module), torch_name_c_str("distributed.world"));
  PyObject* method =
      attribute(attribute(world, torch_name_c_str("distributed.default_group")), "rank");
  PyObject* rank = method != nullptr ? PyObject_CallNoArgs(method) : nullptr;
  if (rank != nullptr) learned_rank = PyLong_AsLongLong(rank);
  PyErr_Clear();
  Py_XDECREF(rank);
  Py_XDECREF(method);
}

int64_t distributed_rank() { return learned_rank.load(std::memory_order_relaxed); }

bool run_alarm_handler() {
  if (Locator::top_frame() == nullptr) return false;
  const QuietGil gil;
  if (alarm_handler == nullptr) return true;
  const OwnedObject verdict(PyObject_CallNoArgs(alarm_handler));
  if (!verdict) PyErr_WriteUnraisable(alarm_handler);
  if (!verdict || verdict.get() == Py_None) return true;
  if (verdict.get() == Py_True)
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExc_SystemExit);
  // An asynchronous exception cannot carry an exit status, so the main thread gets a pending call.
  const auto exit_with_1 = [](void* /*argument*/) {
    const OwnedObject status(PyLong_FromLong(1));
    PyErr_SetObject(PyExc_SystemExit, status.get());
    return -1;
  };
  Py_AddPendingCall(exit_with_1, nullptr);
  return true;
}

}  // namespace torchtap::adapter

extern "C" [[gnu::visibility("default")]] void torchtap_configure(PyObject* settings) {
  torchtap::adapter::LoadedTorch::get().configure(settings);
}

extern "C" [[gnu::visibility("default")]] void torchtap_refresh_modules() {
  const torchtap::adapter::QuietGil gil;
  torchtap::adapter::ModuleIndex::get().refresh();
}

// `handler()` returns None to go on. Otherwise the main thread exits, and with True this one too.
extern "C" [[gnu::visibility("default")]] void torchtap_on_alarm(PyObject* handler) {
  Py_XSETREF(torchtap::adapter::alarm_handler, Py_NewRef(handler));
}
