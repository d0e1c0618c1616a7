#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "base/layers.h"

namespace torchtap::base {

// A trace does not say when a tensor dies. So this map forgets, but never one of the last
// `capacity` keys that were used.
template <typename T>
class RecentMap {
 public:
  explicit RecentMap(size_t capacity = size_t{1} << 19) : capacity_(capacity) {}

  bool empty() const { return newer_.empty() && older_.empty(); }

  // Valid until the map is next used.
  T* find(uint64_t key) {
    if (const auto found = newer_.find(key); found != newer_.end()) return &found->second;
    if (older_.empty()) return nullptr;
    auto node = older_.extract(key);
    return node ? &add(key, std::move(node.mapped())) : nullptr;
  }

  T& operator[](uint64_t key) {
    T* found = find(key);
    return found != nullptr ? *found : add(key, {});
  }

  void erase(uint64_t key) {
    if (!newer_.empty()) newer_.erase(key);
    if (!older_.empty()) older_.erase(key);
  }

 private:
  T& add(uint64_t key, T value) {
    if (newer_.size() >= capacity_) older_ = std::exchange(newer_, {});
    return newer_.emplace(key, std::move(value)).first->second;
  }

  size_t capacity_;
  std::unordered_map<uint64_t, T> newer_;
  std::unordered_map<uint64_t, T> older_;
};

}  // namespace torchtap::base
