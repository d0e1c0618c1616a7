// Owned references, and calls into CPython that turn its errors into C++ exceptions.
#pragma once

#include <Python.h>

#include <array>
#include <cstddef>
#include <exception>
#include <new>
#include <span>
#include <utility>

namespace torchtap::pytree {

// Thrown with the Python error indicator set. `guarded` catches it.
struct PythonError : std::exception {};

// Note [Daemon threads]
// If a daemon thread asks for the GIL during shutdown, CPython ends it with pthread_exit. That
// unwinds the stack, and would run our destructors without the GIL. No other exception comes out of
// CPython, so each call that can run Python code catches everything, and then blocks the thread
// until the process exits.
[[noreturn]] void park_thread();

// One strong reference, or null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(other.object_) { Py_XINCREF(object_); }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    try {
      Py_XDECREF(object_);
    } catch (...) {
      park_thread();
    }
  }

  static Ref steal(PyObject* object) { return Ref(object); }
  static Ref borrow(PyObject* object) { return Ref(Py_NewRef(object)); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  operator PyObject*() const { return object_; }

 private:
  explicit Ref(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

// Unwraps a Ref explicitly, because a variadic C function applies no implicit conversion.
template <class T>
T raw(T value) {
  return value;
}
inline PyObject* raw(const Ref& value) { return value.get(); }

// Calls a CPython function and leaves its result unchecked. See Note [Daemon threads].
template <class Function, class... Args>
auto unchecked(Function function, const Args&... args) {
  try {
    return function(raw(args)...);
  } catch (...) {
    park_thread();
  }
}

// Calls a CPython function that returns a new reference, or null on failure.
template <class Function, class... Args>
Ref own(Function function, const Args&... args) {
  PyObject* result = unchecked(function, args...);
  if (result == nullptr) throw PythonError{};
  return Ref::steal(result);
}

// Calls a CPython function that returns -1 on failure.
template <class Function, class... Args>
auto check(Function function, const Args&... args) {
  const auto result = unchecked(function, args...);
  if (result == -1) throw PythonError{};
  return result;
}

// Raises `type` with a message in the format of PyUnicode_FromFormat.
template <class... Args>
[[noreturn]] void fail(PyObject* type, const char* format, const Args&... args) {
  unchecked(PyErr_Format, type, format, args...);
  throw PythonError{};
}

// Runs `body`, which returns a Ref, at the boundary where CPython calls us.
template <class Body>
PyObject* guarded(Body body) {
  try {
    return body().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

// Replaces a pending StopIteration with a RuntimeError that has it as its cause.
void wrap_stop_iteration();

// torch's lazy walks are generators, which turn a StopIteration from a callback into a RuntimeError
// so that it is not mistaken for the end of the leaves. This runs `body` with the same behaviour.
template <class Body>
auto as_generator(Body body) {
  try {
    return body();
  } catch (const PythonError&) {
    wrap_stop_iteration();
    throw;
  }
}

template <class... Args>
Ref call(PyObject* function, const Args&... args) {
  // The spare first slot lets a bound method add `self` without copying the arguments.
  std::array<PyObject*, sizeof...(Args) + 1> slots{nullptr, raw(args)...};
  return own(PyObject_Vectorcall, function, slots.data() + 1,
             sizeof...(Args) | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
}

inline Ref none() { return Ref::borrow(Py_None); }
inline Ref boolean(bool value) { return Ref::borrow(value ? Py_True : Py_False); }
inline Ref attribute(PyObject* object, PyObject* name) {
  return own(PyObject_GetAttr, object, name);
}
inline bool truth(PyObject* object) { return check(PyObject_IsTrue, object) != 0; }
inline bool is_instance(PyObject* object, PyObject* types) {
  return check(PyObject_IsInstance, object, types) != 0;
}
inline PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }
inline PyTypeObject* as_type(PyObject* type) { return reinterpret_cast<PyTypeObject*>(type); }
inline PyObject* type_of(PyObject* object) { return as_object(Py_TYPE(object)); }

// Python's `a != b`. Unlike PyObject_RichCompareBool, it also compares an object with itself.
inline bool differ(PyObject* a, PyObject* b) {
  return truth(own(PyObject_RichCompare, a, b, Py_NE));
}

// The items of a list or tuple. For a list, running any Python code invalidates the span.
inline std::span<PyObject* const> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(Py_SIZE(sequence))};
}

// `iterable` itself if it is exactly a list or tuple, and otherwise a new list of its items.
Ref as_sequence(PyObject* iterable);

// These move the references out of `items`.
Ref move_to_tuple(std::span<Ref> items);
Ref move_to_list(std::span<Ref> items);

inline Ref make_pair(Ref first, Ref second) {
  std::array<Ref, 2> items{std::move(first), std::move(second)};
  return move_to_tuple(items);
}

// Python's `first, second = pair`, with its errors.
std::pair<Ref, Ref> unpack_pair(PyObject* pair);

// The value of `key` in a dict, or null.
inline Ref find(PyObject* dict, PyObject* key) {
  PyObject* value = unchecked(PyDict_GetItemWithError, dict, key);
  if (value != nullptr) return Ref::borrow(value);
  if (PyErr_Occurred() != nullptr) throw PythonError{};
  return {};
}

// The next item of an iterator, or null at its end.
Ref next_item(PyObject* iterator);

}  // namespace torchtap::pytree
