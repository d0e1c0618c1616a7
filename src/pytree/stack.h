// A vector that keeps its first items inline, so that a small tree is walked without allocating.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "pytree/ref.h"

namespace torchtap::pytree {

// Items are relocated as bytes, so `T` must not point into itself. An item leaves the stack before
// it is destroyed: the destructor can start a garbage collection that traverses the stack.
template <class T, size_t kInline>
class Stack {
 public:
  // User-provided, so that value-initialisation does not zero the inline storage.
  Stack() : begin_(inline_items()), end_(begin_), limit_(begin_ + kInline) {}
  Stack(Stack&& other) noexcept : Stack() {
    if (other.on_heap()) {
      begin_ = other.begin_;
      limit_ = other.limit_;
    } else {
      std::memcpy(storage_, other.storage_, other.size() * sizeof(T));
    }
    end_ = begin_ + other.size();
    other.begin_ = other.end_ = other.inline_items();
    other.limit_ = other.begin_ + kInline;
  }
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;
  ~Stack() {
    std::destroy(begin_, end_);
    if (on_heap()) PyMem_Free(static_cast<void*>(begin_));
  }

  size_t size() const { return end_ - begin_; }
  bool empty() const { return end_ == begin_; }
  T* begin() const { return begin_; }
  T* end() const { return end_; }
  T& operator[](size_t index) const { return begin_[index]; }
  T& back() const { return end_[-1]; }
  std::span<T> last(size_t count) const { return {end_ - count, count}; }

  template <class... Args>
  void push(Args&&... args) {
    if (end_ == limit_) [[unlikely]] {
      grow(size() * 2);
    }
    new (static_cast<void*>(end_)) T{std::forward<Args>(args)...};
    ++end_;
  }
  T pop() { return std::move(*--end_); }
  void drop(size_t count) {
    for (; count != 0; --count) std::destroy_at(--end_);
  }
  void reserve(size_t capacity) {
    if (capacity > static_cast<size_t>(limit_ - begin_)) grow(capacity);
  }

 private:
  T* inline_items() { return reinterpret_cast<T*>(storage_); }
  bool on_heap() { return begin_ != inline_items(); }

  [[gnu::noinline]] void grow(size_t capacity) {
    const size_t count = size();
    void* items =
        PyMem_Realloc(on_heap() ? static_cast<void*>(begin_) : nullptr, capacity * sizeof(T));
    if (items == nullptr) throw std::bad_alloc();
    if (!on_heap()) std::memcpy(items, storage_, count * sizeof(T));
    begin_ = static_cast<T*>(items);
    end_ = begin_ + count;
    limit_ = begin_ + capacity;
  }

  T* begin_;
  T* end_;
  T* limit_;
  alignas(T) std::byte storage_[kInline * sizeof(T)];
};

using Refs = Stack<Ref, 32>;

}  // namespace torchtap::pytree
