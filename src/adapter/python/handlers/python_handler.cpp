#include "adapter/python/handlers/python_handler.h"

#include <torch/csrc/Exceptions.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "adapter/compat/torch_names.h"
#include "adapter/intercept/native_stack.h"
#include "adapter/origin/intercepted/call_origin.h"
#include "adapter/origin/node_origins.h"
#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/handlers/original.h"
#include "adapter/python/handlers/tensor_aliases.h"

namespace torchtap::adapter {
namespace {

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

bool is_in_optimizer(const void* top) {
  const std::string& torch_folder = LoadedTorch::get().torch_folder;
  for (auto* frame = static_cast<const RawFrame*>(top); frame != nullptr;
       frame = caller_of(frame)) {
    const PyCodeObject* code = code_of(frame);
    if (!PyCode_Check(code)) continue;
    const std::string_view file = bytes_of(code->co_filename);
    if (file.starts_with(torch_folder) &&
        is_torch_name("intercept.optimizer_file", file.substr(torch_folder.size())) &&
        is_torch_name("intercept.optimizer_frame", bytes_of(code->co_name))) {
      return true;
    }
  }
  return false;
}

// The rule of docs/origins.md. The recorder knows optimizers by their profiler ranges instead.
Phase phase_of(const CallOrigin& origin, const void* top) {
  if (running_node() != 0 || origin.starts_backward) return Phase::kBackward;
  const bool updates = !origin.in_closure && origin.record.module.key == 0 && is_in_optimizer(top);
  return updates ? Phase::kOptimizer : Phase::kForward;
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
        torch_function_(at::impl::ALL_DISABLED) {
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
    innermost = this;
  }
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  ~HandlerScope() {
    innermost = outer_;
    if (compiler_) Py_XDECREF(PyObject_CallOneArg(set_compiler, compiler_.ptr()));
  }

  // Whether the call is one that torch.compile makes for itself.
  bool compiling() const { return compiling_; }

  auto torch_function_before() const { return torch_function_.before(); }

  static HandledCall outermost_call() {
    const HandlerScope* first = innermost;
    if (first == nullptr) return {};
    while (first->outer_ != nullptr) first = first->outer_;
    const std::vector<c10::OperatorHandle> around = enclosing_operators(first);
    const c10::OperatorHandle& outermost = around.empty() ? first->call_->op() : around.back();
    const CallOrigin* origin =
        origin_of_call(outermost.operator_name().name, first->top_, first->built_node_);
    return {origin, phase_of(*origin, first->top_)};
  }

 private:
  // Dynamo's set_eval_frame(callback), which returns the callback that it replaces.
  static inline PyObject* set_compiler = nullptr;
  static inline constinit thread_local const HandlerScope* innermost = nullptr;

  const Call* call_;
  const HandlerScope* outer_;
  uint64_t built_node_;
  const void* top_;
  TorchFunctionState torch_function_;
  py::object compiler_;
  bool compiling_;
};

// Converts the arguments. If Python cannot hold one, the call must go on without the handler.
template <typename Convert>
auto converted_or_skipped(const Call& call, const Convert& convert)
    -> std::optional<decltype(convert())> {
  std::string reason;
  try {
    return convert();
  } catch (const c10::Error& error) {
    reason = error.what_without_backtrace();
  } catch (const std::exception& error) {
    reason = error.what();
  }
  PyErr_Clear();
  warn_in_python(c10::str("a call of ", call.name(), " ran without its handler, because it has no ",
                          "form in Python (", reason.substr(0, reason.find('\n')),
                          "); handle it in C++"));
  return std::nullopt;
}

}  // namespace

Handler mode_handler(py::handle function) {
  return [held = hold(function)](Call& call) {
    if (is_finalizing()) return;
    const TensorAliases aliases(call);
    const Gil gil;
    std::optional<Reentry> reentry(std::in_place, call);
    const HandlerScope scope(call);
    // The compiler folds constants into its graph, where the handler's effect would outlast its
    // scope.
    if (scope.compiling()) return;
    py::handle op;
    const auto given = converted_or_skipped(call, [&] {
      op = python_operator(call.op());
      return arguments_to_python(call.schema(), aliases.arguments(), TakenBy::kOperator);
    });
    if (!given) return;
    PyObject* const all[] = {op.ptr(), given->first.ptr(), given->second.ptr()};
    const py::object answer = own(PyObject_Vectorcall(held.get(), all, 3, nullptr));
    if (answer.ptr() == Py_NotImplemented) return;
    Values results =
        results_from_python(call.schema(), aliases.arguments(), answer, reentry->results());
    reentry.reset();
    call.set_results(aliases.results_for(std::move(results)));
  };
}

Handler override_handler(py::handle function, c10::DispatchKey key) {
  return [held = hold(function), key](Call& call) {
    if (is_finalizing()) return;
    const TensorAliases aliases(call);
    const Gil gil;
    const HandlerScope scope(call);
    // An override that is traced into a graph would outlast its scope and, through the compiler's
    // caches, even the process. A Meta kernel is exempt, because it only gives shapes.
    if (scope.compiling() && key != c10::DispatchKey::Meta) return;
    const auto given = converted_or_skipped(call, [&] {
      return arguments_to_python(call.schema(), aliases.arguments(), TakenBy::kOriginal);
    });
    if (!given) return;
    const Original original(call, scope.torch_function_before());
    const py::object first = own(PyTuple_Pack(1, original.object().ptr()));
    const py::object all = own(PySequence_Concat(first.ptr(), given->first.ptr()));
    const py::object answer = own(PyObject_Call(held.get(), all.ptr(), given->second.ptr()));
    if (answer.ptr() == Py_NotImplemented) return;
    call.set_results(aliases.results_for(
        results_from_python(call.schema(), aliases.arguments(), answer, original.results())));
  };
}

HandledCall handled_call() { return HandlerScope::outermost_call(); }

}  // namespace torchtap::adapter
