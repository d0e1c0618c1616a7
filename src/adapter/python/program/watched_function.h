// Watches a function of torch that is written in C, and so makes no call of the dispatcher.
//
// The function's object stays the same, with the same hash, because torch.compile and
// __torch_function__ look functions up in tables. Only the C pointer inside it is replaced, by one
// that calls the original and then `kObserve(subject, result)`. The subject is a method's `self` or
// a function's first argument, and may be null. The result is null if the call raised.
#pragma once

#include "adapter/compat/cpython.h"
#include "adapter/python/program/quietly.h"

namespace torchtap::adapter {

using ObserveCall = void (*)(PyObject* subject, PyObject* result);

template <ObserveCall kObserve>
class WatchedMethod {
 public:
  // `descriptor` is the entry of a C class's `__dict__`.
  static bool watch(PyObject* descriptor) {
    if (!Py_IS_TYPE(descriptor, &PyMethodDescr_Type) &&
        !Py_IS_TYPE(descriptor, &PyClassMethodDescr_Type)) {
      return false;
    }
    PyMethodDef*& method = reinterpret_cast<PyMethodDescrObject*>(descriptor)->d_method;
    original = method->ml_meth;
    definition = *method;
    switch (method->ml_flags & ~(METH_CLASS | METH_COEXIST)) {
      case METH_NOARGS:
      case METH_O:
      case METH_VARARGS:
        definition.ml_meth = replacement<PyObject*>();
        break;
      case METH_VARARGS | METH_KEYWORDS:
        definition.ml_meth = replacement<PyObject*, PyObject*>();
        break;
      case METH_FASTCALL:
        definition.ml_meth = replacement<PyObject* const*, Py_ssize_t>();
        break;
      case METH_FASTCALL | METH_KEYWORDS:
        definition.ml_meth = replacement<PyObject* const*, Py_ssize_t, PyObject*>();
        break;
      default:
        return false;
    }
    method = &definition;
    return true;
  }

 private:
  template <typename To, typename From>
  static To cast(From function) {
    return reinterpret_cast<To>(reinterpret_cast<void (*)()>(function));
  }

  template <typename... Arguments>
  static PyCFunction replacement() {
    using Function = PyObject* (*)(PyObject*, Arguments...);
    const Function call = [](PyObject* self, Arguments... arguments) {
      PyObject* result = cast<Function>(original)(self, arguments...);
      quietly([&] { kObserve(self, result); });
      return result;
    };
    return cast<PyCFunction>(call);
  }

  static inline PyCFunction original = nullptr;
  static inline PyMethodDef definition{};
};

// `kInstance` tells apart functions that share an observer.
template <ObserveCall kObserve, int kInstance = 0>
class WatchedFunction {
 public:
  // A built-in function's hash depends on its C function, so its vectorcall is replaced instead.
  static bool watch(PyObject* object) {
    if (!PyCFunction_CheckExact(object)) return false;
    auto* function = reinterpret_cast<PyCFunctionObject*>(object);
    original = PyCFunction_NewEx(function->m_ml, function->m_self, function->m_module);
    if (original == nullptr) return false;
    // The interpreter bypasses vectorcall for certain exact sets of flags. This flag means nothing
    // to a function that already exists.
    definition = *function->m_ml;
    definition.ml_flags |= METH_COEXIST;
    function->m_ml = &definition;
    function->vectorcall = &call;
    Py_INCREF(object);  // pybind11 would free the definition along with the function.
    return true;
  }

 private:
  static PyObject* call(PyObject* /*function*/, PyObject* const* arguments, size_t count,
                        PyObject* keywords) {
    PyObject* result = PyObject_Vectorcall(original, arguments, count, keywords);
    quietly([&] { kObserve(PyVectorcall_NARGS(count) > 0 ? arguments[0] : nullptr, result); });
    return result;
  }

  static inline PyObject* original = nullptr;
  static inline PyMethodDef definition{};
};

}  // namespace torchtap::adapter
