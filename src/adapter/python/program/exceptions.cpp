#include "adapter/python/program/exceptions.h"

#include <atomic>
#include <utility>

#include "adapter/python/frames/module_fields.h"
#include "adapter/python/program/python_tensor.h"
#include "adapter/python/program/quietly.h"

namespace torchtap::adapter {
namespace {

// The message is read from `args`, because str() could run the program's code.
void record_exception(PyObject* exception, bool in_backward) {
  if (exception == nullptr || !PyExceptionInstance_Check(exception)) return;
  PyObject* arguments = reinterpret_cast<PyBaseExceptionObject*>(exception)->args;
  const bool has_message = arguments != nullptr && PyTuple_GET_SIZE(arguments) > 0 &&
                           PyUnicode_Check(PyTuple_GET_ITEM(arguments, 0));
  quietly([&] {
    record_error(class_name_of(exception),
                 has_message ? bytes_of(PyTuple_GET_ITEM(arguments, 0)) : "", in_backward);
  });
}

#if PY_VERSION_HEX < 0x030C0000

// The interpreter gives an exception to the thread's trace function even if tracing is off. This
// one takes the place of any debugger's for a single event, which it passes on.
constinit thread_local Py_tracefunc displaced_tracer = nullptr;

int trace_once(PyObject* tracer, PyFrameObject* frame, int event, PyObject* argument) {
  PyThreadState_Get()->c_tracefunc = displaced_tracer;
  if (event == PyTrace_EXCEPTION) record_exception(PyTuple_GET_ITEM(argument, 1), false);
  return displaced_tracer != nullptr ? displaced_tracer(tracer, frame, event, argument) : 0;
}

void listen(PyThreadState* thread) {
  if (thread->c_tracefunc != &trace_once) {
    displaced_tracer = std::exchange(thread->c_tracefunc, &trace_once);
  }
}

#else

// sys.monitoring's RAISE event changes no bytecode. It stays on from the first call that raises,
// because each switch makes the interpreter check all code again. Tool ids 3 and 4 have no owner.
void listen(PyThreadState* /*thread*/) {
  static constinit std::atomic<bool> listening = false;
  if (listening.exchange(true)) return;
  static PyMethodDef callback{"torchtap_on_raise",
                              [](PyObject* /*self*/, PyObject* arguments) {
                                if (awaits_error() && PyTuple_GET_SIZE(arguments) == 3) {
                                  record_exception(PyTuple_GET_ITEM(arguments, 2), false);
                                }
                                return Py_NewRef(Py_None);
                              },
                              METH_VARARGS, nullptr};
  const QuietGil gil;
  PyObject* monitoring = PySys_GetObject("monitoring");
  const OwnedObject events(monitoring ? PyObject_GetAttrString(monitoring, "events") : nullptr);
  const OwnedObject raise(events ? PyObject_GetAttrString(events.get(), "RAISE") : nullptr);
  const OwnedObject function(raise ? PyCFunction_New(&callback, nullptr) : nullptr);
  const auto call = [monitoring](const char* method, const char* format, auto... arguments) {
    PyErr_Clear();
    return OwnedObject(PyObject_CallMethod(monitoring, method, format, arguments...)) != nullptr;
  };
  for (const int tool : {4, 3}) {
    if (function && call("use_tool_id", "is", tool, "torchtap") &&
        call("register_callback", "iOO", tool, raise.get(), function.get()) &&
        call("set_events", "iO", tool, raise.get())) {
      return;
    }
  }
}

#endif

}  // namespace

void await_python_exception() {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread != nullptr && !is_finalizing() && top_of(thread) != nullptr) listen(thread);
}

void record_backward_exception() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  record_exception(value, true);
  PyErr_Restore(type, value, traceback);
}

}  // namespace torchtap::adapter
