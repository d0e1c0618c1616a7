#include "pytree/ref.h"

#include <unistd.h>

#include "pytree/cpython.h"

namespace torchtap::pytree {

void park_thread() {
  for (;;) pause();
}

void wrap_stop_iteration() {
  if (PyErr_ExceptionMatches(PyExc_StopIteration) == 0) return;
  Ref cause = take_exception();
  const Ref error = own(PyObject_CallFunction, PyExc_RuntimeError, "s",
                        "a callback raised StopIteration while the leaves were being generated");
  PyException_SetCause(error, cause.release());
  PyErr_SetObject(PyExc_RuntimeError, error);
}

Ref as_sequence(PyObject* iterable) {
  if (PyList_CheckExact(iterable) || PyTuple_CheckExact(iterable)) return Ref::borrow(iterable);
  return own(PySequence_List, iterable);
}

Ref move_to_tuple(std::span<Ref> items) {
  Ref tuple = own(PyTuple_New, std::ssize(items));
  Py_ssize_t index = 0;
  for (Ref& item : items) PyTuple_SET_ITEM(tuple.get(), index++, item.release());
  return tuple;
}

Ref move_to_list(std::span<Ref> items) {
  Ref list = own(PyList_New, std::ssize(items));
  Py_ssize_t index = 0;
  for (Ref& item : items) PyList_SET_ITEM(list.get(), index++, item.release());
  return list;
}

std::pair<Ref, Ref> unpack_pair(PyObject* pair) {
  if (PyTuple_CheckExact(pair) && Py_SIZE(pair) == 2) {
    return {Ref::borrow(PyTuple_GET_ITEM(pair, 0)), Ref::borrow(PyTuple_GET_ITEM(pair, 1))};
  }
  const Ref iterator = own(PyObject_GetIter, pair);
  Ref first = next_item(iterator);
  Ref second = first ? next_item(iterator) : Ref();
  if (!second) fail(PyExc_ValueError, "not enough values to unpack (expected 2) in %R", pair);
  if (next_item(iterator)) {
    fail(PyExc_ValueError, "too many values to unpack (expected 2) in %R", pair);
  }
  return {std::move(first), std::move(second)};
}

Ref next_item(PyObject* iterator) {
  PyObject* item = unchecked(PyIter_Next, iterator);
  if (item == nullptr && PyErr_Occurred() != nullptr) throw PythonError{};
  return Ref::steal(item);
}

}  // namespace torchtap::pytree
