// Decides from the live registry whether an object is a leaf, and if not, what kind of node.
#pragma once

#include <array>
#include <cstdint>

#include "pytree/ref.h"
#include "pytree/state.h"

namespace torchtap::pytree {

bool is_namedtuple_class(PyObject* cls);
bool is_structseq_class(PyObject* cls);

// The registry key for instances of `cls`: `namedtuple` for any namedtuple class, otherwise `cls`.
PyObject* registry_key(PyObject* cls);

// The function `name` of the registry's entry for `key`. Raises KeyError if there is no entry.
Ref registered_function(PyObject* key, PyObject* name);

// Whether the registry still holds the original entry of a built-in kind.
bool has_builtin_entry(Kind kind);

// Caches the kind of each type seen during one call. The registry is a plain dict, so changes to it
// cannot be detected. The cache therefore never outlives a call, and its owner calls `forget`
// whenever a user's callback runs.
class Classifier {
 public:
  Classifier() = default;
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;
  ~Classifier() { forget(); }

  Kind kind_of(PyObject* object) {
    PyObject* cls = type_of(object);
    for (size_t index = 0; index < count_; ++index) {
      if (classes_[index] == cls) return kinds_[index];
    }
    return look_up(cls);
  }

  void forget() {
    while (count_ != 0) Ref::steal(classes_[--count_]);
  }

 private:
  static constexpr size_t kCapacity = 12;

  Kind look_up(PyObject* cls);

  size_t count_ = 0;
  std::array<PyObject*, kCapacity> classes_;  // owned, so a new class cannot reuse an address
  std::array<Kind, kCapacity> kinds_;
};

}  // namespace torchtap::pytree
