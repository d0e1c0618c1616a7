// Binds the arguments of a vectorcall to named parameters, without allocating.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "pytree/ref.h"

namespace torchtap::pytree {

constexpr size_t kMaxParameters = 4;

struct Signature {
  const char* function;
  std::array<const char*, kMaxParameters> parameters;  // names; "" for a positional-only parameter
  size_t required;
  // Whether `*rests` follows the required parameters, which makes the optional ones keyword-only.
  bool variadic = false;

  constexpr size_t max_positional() const {
    size_t count = 0;
    while (count < kMaxParameters && parameters[count] != nullptr) ++count;
    return variadic ? required : count;
  }
};

// The arguments of one call, in the order of the parameters. All are borrowed from the caller.
class Arguments {
 public:
  [[gnu::always_inline]] Arguments(const Signature& signature, std::span<PyObject* const> given,
                                   PyObject* keywords) {
    const size_t named = std::min(given.size(), signature.max_positional());
    for (size_t index = 0; index < named; ++index) values_[index] = given[index];
    rests_ = given.subspan(named);
    if (keywords != nullptr || named < signature.required ||
        (!rests_.empty() && !signature.variadic)) [[unlikely]] {
      bind_slowly(signature, given, keywords);
    }
  }

  PyObject* operator[](size_t index) const { return values_[index]; }

  // Null for an argument that is None or left out.
  PyObject* optional(size_t index) const {
    return values_[index] == Py_None ? nullptr : values_[index];
  }

  std::span<PyObject* const> rests() const { return rests_; }

 private:
  // Binds the keywords, and raises TypeError for a call that does not fit the signature.
  void bind_slowly(const Signature& signature, std::span<PyObject* const> given,
                   PyObject* keywords);

  std::array<PyObject*, kMaxParameters> values_{};
  std::span<PyObject* const> rests_;
};

}  // namespace torchtap::pytree
