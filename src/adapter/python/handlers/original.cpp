#include "adapter/python/handlers/original.h"

#include <torch/csrc/Exceptions.h>

#include <optional>
#include <utility>

namespace torchtap::adapter {

struct Original::Object {
  PyObject header;
  Original* original;

  static Object& in(PyObject* self) { return *reinterpret_cast<Object*>(self); }

  static Original& live(PyObject* self) {
    Original* original = in(self).original;
    TORCH_CHECK(original != nullptr && original->thread_ == PyThread_get_thread_ident(),
                "original() belongs to a call that has ended or is on another thread; use the "
                "original() that is passed to each call of the override");
    return *original;
  }

  static py::object key_set_class() { return py::module_::import("torch").attr("DispatchKeySet"); }

  static PyObject* run(PyObject* self, std::optional<c10::DispatchKeySet> keys, PyObject* args,
                       PyObject* kwargs) {
    Original& original = live(self);
    const Call& call = *original.call_;
    Values values = arguments_from_python(call.schema(), args, kwargs);
    {
      const py::gil_scoped_release no_gil;
      const TorchFunctionState as_before(original.torch_function_);
      values = keys ? call.run(*keys, std::move(values)) : call.run(std::move(values));
    }
    original.results_.remember(values);
    return results_to_python(values).release().ptr();
  }

  static PyObject* call(PyObject* self, PyObject* args, PyObject* kwargs) {
    HANDLE_TH_ERRORS
    return run(self, std::nullopt, args, kwargs);
    END_HANDLE_TH_ERRORS
  }

  static PyObject* redispatch(PyObject* self, PyObject* args, PyObject* kwargs) {
    HANDLE_TH_ERRORS
    const Py_ssize_t count = PyTuple_GET_SIZE(args);
    const py::handle keys = count > 0 ? PyTuple_GET_ITEM(args, 0) : Py_None;
    TORCH_CHECK_TYPE(py::isinstance(keys, key_set_class()),
                     "original.redispatch: the first argument must be a torch.DispatchKeySet, not ",
                     Py_TYPE(keys.ptr())->tp_name, "; derive one from original.keys");
    const auto bits = py::cast<uint64_t>(keys.attr("raw_repr")());
    const py::object rest = own(PyTuple_GetSlice(args, 1, count));
    return run(self, c10::DispatchKeySet(c10::DispatchKeySet::RAW, bits), rest.ptr(), kwargs);
    END_HANDLE_TH_ERRORS
  }

  static PyObject* keys(PyObject* self, void* /*closure*/) {
    HANDLE_TH_ERRORS
    const uint64_t bits = live(self).call_->keys().raw_repr();
    return key_set_class().attr("from_raw_repr")(bits).release().ptr();
    END_HANDLE_TH_ERRORS
  }

  static PyObject* name(PyObject* /*self*/, void* /*closure*/) {
    return PyUnicode_FromString("original");
  }

  static PyTypeObject* type() {
    static PyMethodDef methods[] = {
        {"redispatch", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&redispatch)),
         METH_VARARGS | METH_KEYWORDS, "Runs the kernel of the highest key in a DispatchKeySet."},
        {}};
    static PyGetSetDef attributes[] = {
        {"keys", &keys, nullptr, "The dispatch keys with which the call came.", nullptr},
        {"__name__", &name, nullptr, nullptr, nullptr},
        {}};
    static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(&call)},
                                  {Py_tp_methods, methods},
                                  {Py_tp_getset, attributes},
                                  {Py_tp_doc, const_cast<char*>("The kernel that is overridden.")},
                                  {}};
    static PyType_Spec spec{"torchtap.Original", sizeof(Object), 0, Py_TPFLAGS_DEFAULT, slots};
    static constinit PyObject* made = nullptr;  // The GIL guards it.
    if (made == nullptr) made = own(PyType_FromSpec(&spec)).release().ptr();
    return reinterpret_cast<PyTypeObject*>(made);
  }
};

Original::Original(const Call& call, at::impl::TorchFunctionDisabledState torch_function)
    : call_(&call),
      torch_function_(torch_function),
      thread_(PyThread_get_thread_ident()),
      object_(own(PyType_GenericAlloc(Object::type(), 0))) {
  Object::in(object_.ptr()).original = this;
}

Original::~Original() { Object::in(object_.ptr()).original = nullptr; }

}  // namespace torchtap::adapter
