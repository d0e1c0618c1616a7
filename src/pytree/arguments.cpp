#include "pytree/arguments.h"

namespace torchtap::pytree {

namespace {

size_t position_of(const Signature& signature, PyObject* keyword) {
  for (size_t index = 0; index < kMaxParameters; ++index) {
    const char* name = signature.parameters[index];
    if (name != nullptr && *name != '\0' && PyUnicode_CompareWithASCIIString(keyword, name) == 0) {
      return index;
    }
  }
  fail(PyExc_TypeError, "%s() got an unexpected keyword argument %R", signature.function, keyword);
}

}  // namespace

void Arguments::bind_slowly(const Signature& signature, std::span<PyObject* const> given,
                            PyObject* keywords) {
  if (!rests_.empty() && !signature.variadic) {
    fail(PyExc_TypeError, "%s() takes at most %zu positional arguments, but got %zu",
         signature.function, signature.max_positional(), given.size());
  }
  if (keywords != nullptr) {
    // The values of the keywords follow the positional arguments.
    PyObject* const* value = given.data() + given.size();
    for (PyObject* keyword : items_of(keywords)) {
      PyObject*& slot = values_[position_of(signature, keyword)];
      if (slot != nullptr) {
        fail(PyExc_TypeError, "%s() got multiple values for argument %R", signature.function,
             keyword);
      }
      slot = *value++;
    }
  }
  for (size_t index = 0; index < signature.required; ++index) {
    if (values_[index] == nullptr) {
      const char* name = signature.parameters[index];
      fail(PyExc_TypeError, "%s() is missing its required argument %zu (%s)", signature.function,
           index + 1, *name != '\0' ? name : "positional only");
    }
  }
}

}  // namespace torchtap::pytree
