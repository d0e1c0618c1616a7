#pragma once

#include "adapter/compat/cpython.h"

#include <atomic>
#include <cstdint>
#include <utility>

namespace torchtap::adapter {

// A Python weak reference. alive() and deaths() need no GIL, and everything else does.
class WeakRef {
 public:
  // Increases when the target of any WeakRef is freed.
  static uint64_t deaths() { return death_count.load(std::memory_order_relaxed); }

  WeakRef() = default;
  // The result is never alive if `object` does not support weak references.
  explicit WeakRef(PyObject* object);
  WeakRef(const WeakRef& other) : ref_(Py_XNewRef(other.ref_)) {}
  WeakRef(WeakRef&& other) noexcept : ref_(std::exchange(other.ref_, nullptr)) {}
  WeakRef& operator=(WeakRef other) noexcept {
    std::swap(ref_, other.ref_);
    return *this;
  }
  ~WeakRef() { Py_XDECREF(ref_); }

  bool alive() const { return ref_ != nullptr && target_of(ref_) != Py_None; }
  // Borrowed, or null.
  PyObject* get() const {
    return alive() && Py_REFCNT(target_of(ref_)) > 0 ? target_of(ref_) : nullptr;
  }

 private:
  static inline constinit std::atomic<uint64_t> death_count = 0;

  PyObject* ref_ = nullptr;
};

}  // namespace torchtap::adapter
