#include "adapter/python/frames/weak_ref.h"

#include <unordered_map>

namespace torchtap::adapter {

WeakRef::WeakRef(PyObject* object) {
  static PyMethodDef method{"torchtap_count_death",
                            [](PyObject* /*self*/, PyObject* /*ref*/) {
                              ++death_count;
                              return Py_NewRef(Py_None);
                            },
                            METH_O, nullptr};
  static PyObject* const callback = PyCFunction_New(&method, nullptr);
  // One reference per object is shared here, since CPython shares only those without a callback.
  static auto* shared = new std::unordered_map<PyObject*, WeakRef>();
  static size_t sweep_at = 0;
  if (shared->size() > sweep_at) {
    std::erase_if(*shared, [](const auto& known) { return !known.second.alive(); });
    sweep_at = 2 * shared->size() + 256;
  }

  WeakRef& known = (*shared)[object];
  if (!known.alive()) {
    Py_XSETREF(known.ref_, PyWeakref_NewRef(object, callback));
    if (known.ref_ == nullptr) {
      PyErr_Clear();
      ++death_count;  // Invalidates any cached origin that depends on the object.
    }
  }
  ref_ = Py_XNewRef(known.ref_);
}

}  // namespace torchtap::adapter
