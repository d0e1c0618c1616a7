#include "adapter/python/handlers/python_handler.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/Exceptions.h>

#include <memory>
#include <utility>

#include "adapter/compat/torch_names.h"
#include "adapter/intercept/native_stack.h"
#include "adapter/origin/intercepted/call_origin.h"

namespace torchtap::adapter {
namespace {

class Gil {
 public:
  Gil() : state_(PyGILState_Ensure()) {}
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

std::shared_ptr<PyObject> hold(py::handle function) {
  return {function.inc_ref().ptr(), [](PyObject* object) {
            if (Py_IsInitialized() == 0 || is_finalizing()) return;
            const Gil gil;
            Py_DECREF(object);
          }};
}

// The frame that made the call, skipping the Python modes and subclasses that passed it on.
const void* calling_frame() {
  static PyObject* const handler_name = PyUnicode_InternFromString("__torch_dispatch__");
  const auto* top = static_cast<const RawFrame*>(Locator::top_frame());
  for (const RawFrame* frame = top; frame != nullptr; frame = caller_of(frame)) {
    const PyCodeObject* code = code_of(frame);
    if (PyCode_Check(code) && code->co_name == handler_name) top = caller_of(frame);
  }
  return top;
}

// The state in which a Python handler runs. Needs the GIL. As in a TorchDispatchMode,
// `__torch_function__` is off because it has already seen the call, and Dynamo is off so that it
// does not compile the handler as part of the program.
class HandlerScope {
 public:
  explicit HandlerScope(const Call& call)
      : call_(&call),
        outer_(innermost),
        built_node_(node_built_by(call)),
        top_(outer_ != nullptr ? outer_->top_ : calling_frame()),
        torch_function_(at::impl::PythonTorchFunctionTLS::get_disabled_state()) {
    compiling_ = origin_of_call(call.schema().name(), top_, built_node_)->compiling;
    if (has_frame_evaluator()) {
      if (set_compiler == nullptr) {
        const py::object dynamo =
            py::module_::import("torch._C").attr(torch_name_c_str("intercept.dynamo"));
        const py::object frames = dynamo.attr(torch_name_c_str("intercept.eval_frame"));
        set_compiler = py::object(frames.attr(torch_name_c_str("intercept.eval_frame_setter")))
                           .release()
                           .ptr();
      }
      compiler_ = own(PyObject_CallOneArg(set_compiler, Py_None));
    }
    at::impl::PythonTorchFunctionTLS::set_disabled_state(at::impl::ALL_DISABLED);
    innermost = this;
  }
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  ~HandlerScope() {
    innermost = outer_;
    at::impl::PythonTorchFunctionTLS::set_disabled_state(torch_function_);
    if (compiler_) Py_XDECREF(PyObject_CallOneArg(set_compiler, compiler_.ptr()));
  }

  // Whether the call is one that torch.compile makes for itself.
  bool compiling() const { return compiling_; }

  static const CallOrigin* origin() {
    const HandlerScope* first = innermost;
    if (first == nullptr) return nullptr;
    while (first->outer_ != nullptr) first = first->outer_;
    const std::vector<c10::OperatorHandle> around = enclosing_operators(first);
    const c10::OperatorHandle& outermost = around.empty() ? first->call_->op() : around.back();
    return origin_of_call(outermost.operator_name().name, first->top_, first->built_node_);
  }

 private:
  // Dynamo's set_eval_frame(callback), which returns the callback that it replaces.
  static inline PyObject* set_compiler = nullptr;
  static inline constinit thread_local const HandlerScope* innermost = nullptr;

  const Call* call_;
  const HandlerScope* outer_;
  uint64_t built_node_;
  const void* top_;
  at::impl::TorchFunctionDisabledState torch_function_;
  py::object compiler_;
  bool compiling_;
};

void answer(Call& call, const py::object& result) {
  if (result.ptr() != Py_NotImplemented) call.set_results(results_from_python(call, result));
}

// The `original` that an override receives. Python can keep the function after the call, so the
// destructor invalidates it.
class Original {
 public:
  explicit Original(const Call& call)
      : capsule_(own(PyCapsule_New(this, nullptr, nullptr))),
        function_(own(PyCFunction_New(&method, capsule_.ptr()))),
        call_(&call),
        thread_(PyThread_get_thread_ident()) {
    PyCapsule_SetContext(capsule_.ptr(), this);
  }
  Original(const Original&) = delete;
  Original& operator=(const Original&) = delete;
  ~Original() { PyCapsule_SetContext(capsule_.ptr(), nullptr); }

  const py::object& function() const { return function_; }

 private:
  static PyObject* run(PyObject* capsule, PyObject* args, PyObject* kwargs) {
    HANDLE_TH_ERRORS
    const auto* self = static_cast<const Original*>(PyCapsule_GetContext(capsule));
    TORCH_CHECK(self != nullptr && self->thread_ == PyThread_get_thread_ident(),
                "original() belongs to a call that has ended or is on another thread; use the "
                "original() that is passed to each call of the override");
    Values values = arguments_from_python(self->call_->schema(), args, kwargs);
    {
      const py::gil_scoped_release no_gil;
      values = self->call_->run(std::move(values));
    }
    return results_to_python(values).release().ptr();
    END_HANDLE_TH_ERRORS
  }

  static inline PyMethodDef method = {
      "original", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&run)),
      METH_VARARGS | METH_KEYWORDS, "The kernel that is overridden."};

  py::object capsule_;
  py::object function_;
  const Call* call_;
  unsigned long thread_;
};

}  // namespace

Handler mode_handler(py::handle function) {
  return [held = hold(function)](Call& call) {
    if (is_finalizing()) return;
    const Gil gil;
    const HandlerScope scope(call);
    // The compiler folds constants into its graph, where the handler's effect would outlast its
    // scope.
    if (scope.compiling()) return;
    const auto [args, kwargs] = arguments_to_python(call);
    PyObject* const all[] = {python_operator(call.op()).ptr(), args.ptr(), kwargs.ptr()};
    answer(call, own(PyObject_Vectorcall(held.get(), all, 3, nullptr)));
  };
}

Handler override_handler(py::handle function, c10::DispatchKey key) {
  return [held = hold(function), key](Call& call) {
    if (is_finalizing()) return;
    const Gil gil;
    const HandlerScope scope(call);
    // An override that is traced into a graph would outlast its scope and, through the compiler's
    // caches, even the process. A Meta kernel is exempt, because it only gives shapes.
    if (scope.compiling() && key != c10::DispatchKey::Meta) return;
    const Original original(call);
    const auto [args, kwargs] = arguments_to_python(call);
    const py::object first = own(PyTuple_Pack(1, original.function().ptr()));
    const py::object all = own(PySequence_Concat(first.ptr(), args.ptr()));
    answer(call, own(PyObject_Call(held.get(), all.ptr(), kwargs.ptr())));
  };
}

const CallOrigin* origin_of_handled_call() { return HandlerScope::origin(); }

}  // namespace torchtap::adapter
