#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "base/layers.h"

namespace torchtap::base {

// A map of bounded size. A trace need not say when a tensor dies, so state that is kept for each
// tensor has to be forgotten some time after its last use.
//
// Entries live in two generations, and using one moves it to the newer. When the newer generation
// is full, the older is dropped. An entry counts 1 towards the capacity, plus its size if it is a
// container.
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

  // Counts one more item that was added to a container in the map.
  void count_growth() { ++weight_; }

  // How often the generations have changed over.
  uint64_t generation() const { return generation_; }

  void erase(uint64_t key) {
    if (!newer_.empty()) newer_.erase(key);
    if (!older_.empty()) older_.erase(key);
  }

 private:
  T& add(uint64_t key, T value) {
    if (newer_.size() + weight_ >= capacity_) {
      older_ = std::exchange(newer_, {});
      weight_ = 0;
      ++generation_;
    }
    if constexpr (requires { value.size(); }) weight_ += value.size();
    return newer_.emplace(key, std::move(value)).first->second;
  }

  size_t capacity_;
  size_t weight_ = 0;  // Of the items in the containers of the newer generation.
  uint64_t generation_ = 0;
  std::unordered_map<uint64_t, T> newer_;
  std::unordered_map<uint64_t, T> older_;
};

}  // namespace torchtap::base
