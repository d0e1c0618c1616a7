// Everything that depends on the version of CPython.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "pytree/ref.h"

namespace torchtap::pytree {

// Clears the error indicator, which must be set, and returns the exception.
inline Ref take_exception() {
#if PY_VERSION_HEX >= 0x030C0000
  return Ref::steal(PyErr_GetRaisedException());
#else
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return Ref::steal(value);
#endif
}

// Python's `getattr(object, name, None)`.
inline Ref attribute_or_none(PyObject* object, PyObject* name) {
  PyObject* value = nullptr;
#if PY_VERSION_HEX >= 0x030D0000
  check(PyObject_GetOptionalAttr, object, name, &value);
#else
  check(_PyObject_LookupAttr, object, name, &value);
#endif
  return value != nullptr ? Ref::steal(value) : none();
}

// Calls `allocate`, which must run no Python code, without starting a garbage collection. From
// CPython 3.12 a collection waits for the next bytecode. Earlier versions start it inside an
// allocation, so building a large tree would scan the growing result repeatedly.
template <class Allocate>
Ref without_collection(Allocate allocate) {
#if PY_VERSION_HEX < 0x030C0000
  struct Pause {
    int was_enabled = PyGC_Disable();
    ~Pause() {
      if (was_enabled != 0) PyGC_Enable();
    }
  } const pause;
#endif
  return allocate();
}

// The hash of a tuple whose items have these hashes: the xxHash rounds of CPython 3.8 and later.
inline Py_hash_t hash_as_tuple(std::span<const Py_hash_t> items) {
  static_assert(sizeof(Py_hash_t) == sizeof(uint64_t));
  constexpr uint64_t kPrime1 = 11400714785074694791ULL;
  constexpr uint64_t kPrime2 = 14029467366897019727ULL;
  constexpr uint64_t kPrime5 = 2870177450012600261ULL;
  uint64_t sum = kPrime5;
  for (const Py_hash_t item : items) {
    sum = std::rotl(sum + (static_cast<uint64_t>(item) * kPrime2), 31) * kPrime1;
  }
  sum += items.size() ^ kPrime5 ^ 3527539ULL;
  return sum == UINT64_MAX ? 1546275796 : static_cast<Py_hash_t>(sum);
}

}  // namespace torchtap::pytree
