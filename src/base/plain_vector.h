#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "base/layers.h"

namespace torchtap::base {

// A vector of plain data for the recorder's hot path. Kernels evict that path's code from the CPU's
// caches, so its size is much of its cost, and std::vector inlines its growth into each caller.
template <typename T>
class PlainVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  PlainVector() = default;
  PlainVector(const PlainVector& other) { append(other); }
  PlainVector(PlainVector&& other) noexcept { swap(other); }
  PlainVector& operator=(PlainVector other) noexcept {
    swap(other);
    return *this;
  }
  ~PlainVector() {
    if (begin_ != nullptr) std::allocator<T>().deallocate(begin_, capacity());
  }

  T* data() { return begin_; }
  const T* data() const { return begin_; }
  T* begin() { return begin_; }
  const T* begin() const { return begin_; }
  T* end() { return end_; }
  const T* end() const { return end_; }
  size_t size() const { return static_cast<size_t>(end_ - begin_); }
  bool empty() const { return end_ == begin_; }
  T& operator[](size_t index) { return begin_[index]; }
  const T& operator[](size_t index) const { return begin_[index]; }
  T& back() { return end_[-1]; }
  const T& back() const { return end_[-1]; }

  // These keep the memory.
  void clear() { end_ = begin_; }
  void pop_back() { --end_; }
  void shrink_to(size_t count) { end_ = begin_ + count; }

  // Appends `count` items for the caller to fill.
  T* extend(size_t count) {
    if (static_cast<size_t>(limit_ - end_) < count) grow(count);
    return std::exchange(end_, end_ + count);
  }

  // The arguments must not refer to the vector's own items.
  template <typename... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (end_ == limit_) grow(1);
    return *new (end_++) T{std::forward<Arguments>(arguments)...};
  }
  void push_back(T item) { emplace_back(item); }
  void append(std::span<const T> items) { std::ranges::copy(items, extend(items.size())); }

 private:
  size_t capacity() const { return static_cast<size_t>(limit_ - begin_); }

  void swap(PlainVector& other) noexcept {
    std::swap(begin_, other.begin_);
    std::swap(end_, other.end_);
    std::swap(limit_, other.limit_);
  }

  [[gnu::noinline, gnu::cold]] void grow(size_t count) {
    const size_t room = 2 * (size() + count);
    PlainVector larger;
    larger.begin_ = std::allocator<T>().allocate(room);
    larger.limit_ = larger.begin_ + room;
    larger.end_ = std::uninitialized_copy(begin_, end_, larger.begin_);
    swap(larger);
  }

  T* begin_ = nullptr;
  T* end_ = nullptr;
  T* limit_ = nullptr;
};

}  // namespace torchtap::base
