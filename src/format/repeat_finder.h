// Note [Repeats]
// Programs repeat themselves, so the beginning or end of a call, an *event*, is mostly the same as
// the event one step earlier, but for its time. Writer and reader both number a segment's events,
// and share a *period*. An event that would be encoded exactly like the one a period earlier is
// written as a *repeat*, which is only its time. Tensor ids and autograd nodes are encoded as
// distances, so that their encodings recur although they themselves do not.
//
// The writer keeps a hash of each recent event. A prediction costs one comparison, in memory that
// is read in order. An event that differs is written in full and the period stays, because a scalar
// or a shape often changes while the order of calls does not. But if a beginning that differs has
// been seen before, its distance becomes the period.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/prefetch.h"
#include "format/format.h"

namespace torchtap::format {

class RepeatFinder {
 public:
  uint32_t period() const { return period_; }

  // Whether the event a period before the next one has this hash.
  bool predicts(uint64_t key) const { return period_ != 0 && key_at(period_) == key; }

  // For a next event that was not predicted. Returns whether it is predicted by a new period.
  bool find_period(uint64_t key) {
    uint32_t& slot = unpredicted_[key % kSlots];
    // The hash's high bits spare most misses a look at an old key, which is seldom in a cache.
    const uint32_t tag = static_cast<uint32_t>(key >> 32) & ~kIndexMask;
    const auto next = static_cast<uint32_t>(count_ & kIndexMask);
    const uint32_t distance = (next - slot) & kIndexMask;
    const bool found = (slot & ~kIndexMask) == tag && distance != 0 && distance <= count_ &&
                       key_at(distance) == key;
    if (found) period_ = distance;
    slot = tag | next;
    return found;
  }

  void add(uint64_t key) {
    constexpr size_t kKeysInLine = 8;
    prefetch(&(*keys_)[(count_ + kKeysInLine) & kIndexMask]);
    prefetch(&(*keys_)[(count_ + kKeysInLine - period_) & kIndexMask]);
    (*keys_)[count_++ & kIndexMask] = key;
  }

  void clear() {
    std::ranges::fill(unpredicted_, 0);
    count_ = period_ = 0;
  }

 private:
  static constexpr uint32_t kIndexMask = kMaxPeriod - 1;
  // Of a step with more beginnings than this, only some are still known at the next step. One is
  // enough to find the period.
  static constexpr size_t kSlots = size_t{1} << 14;

  uint64_t key_at(uint32_t distance) const { return (*keys_)[(count_ - distance) & kIndexMask]; }

  // A ring. Its pages cost no memory until they are written.
  using Keys = std::array<uint64_t, kMaxPeriod>;
  std::unique_ptr<Keys> keys_ = std::make_unique_for_overwrite<Keys>();
  uint64_t count_ = 0;
  uint32_t period_ = 0;
  // By hash, where in the ring a beginning was last met that had not been predicted.
  std::vector<uint32_t> unpredicted_ = std::vector<uint32_t>(kSlots);
};

}  // namespace torchtap::format
