// Decides from the live registry whether an object is a leaf, and if not, what kind of node.
#pragma once

#include <array>
#include <cstdint>

#include "pytree/ref.h"
#include "pytree/state.h"

namespace torchtap::pytree {

bool is_namedtuple_class(PyObject* cls);
bool is_structseq_class(PyObject* cls);

// What instances of `cls` are registered under: `namedtuple` for any namedtuple, else `cls`.
PyObject* registry_key(PyObject* cls);

// A function of the registry's entry for `key`. Raises KeyError where there is no entry.
Ref registered_function(PyObject* key, PyObject* name);

// Whether the registry still holds the original entry of a stock kind.
bool has_stock_entry(Kind kind);

// Remembers the types seen during one call. The registry is a plain dict that announces no change,
// so nothing is remembered longer, and the owner calls `forget` after running a user's callback.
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
  std::array<PyObject*, kCapacity> classes_;  // owned, so that no address is reused
  std::array<Kind, kCapacity> kinds_;
};

}  // namespace torchtap::pytree
