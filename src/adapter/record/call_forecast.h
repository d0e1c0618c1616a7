// Note [Forecasting calls]
// Kernels and Python evict the recorder's tables from the CPU's caches, and a lookup in a cold
// table waits for one miss after another. But programs repeat themselves. So a thread keeps a
// record for each *site*, a place in the program that calls an operator, with what its lookups
// found and with the site that came next. The records lie in the order in which they first ran.
// When a call ends, the memory that the next one needs is prefetched while Python runs, and that
// call verifies its operator instead of looking it up. A wrong forecast costs only time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "adapter/record/operator_table.h"
#include "base/plain_vector.h"
#include "base/prefetch.h"
#include "format/key_table.h"

namespace torchtap::adapter {

class CallForecast {
 public:
  // Addresses that a call reads besides its operator's. They are never dereferenced.
  using Addresses = std::array<const void*, 4>;

  CallForecast() { clear(); }

  // The operator of `schema`, or null unless the next call was expected to be of it.
  OperatorInfo* expected(const c10::FunctionSchema& schema) const {
    const Site& next = sites_[next_];
    return next.schema == &schema ? next.op : nullptr;
  }

  // `key` identifies the site of the call that is beginning. With `follows`, as for the calls of
  // one autograd node, it does so only together with the call before.
  void arrive(uint64_t key, bool follows, const c10::FunctionSchema& schema, OperatorInfo& op,
              const Addresses& addresses) {
    key = mix(key, follows ? sites_[last_].key : 0);
    if (sites_[next_].key != key) [[unlikely]] {
      find(key, schema, op);
    }
    Site& site = sites_[last_ = next_];
    site.addresses = addresses;
    next_ = site.next;
    prefetch(&sites_[next_]);
  }

  void prefetch_next() const {
    const Site& next = sites_[next_];
    prefetch(next.op);
    if (next.op != nullptr) prefetch(reinterpret_cast<const std::byte*>(next.op) + 64);
    for (const void* address : next.addresses) prefetch(address);
    prefetch(&sites_[next.next]);
  }

 private:
  static constexpr size_t kMaxSites = size_t{1} << 15;

  struct alignas(64) Site {
    uint64_t key = 0;
    const c10::FunctionSchema* schema = nullptr;  // Null if the operator can be deregistered.
    OperatorInfo* op = nullptr;
    Addresses addresses{};
    uint32_t next = 0;
  };

  [[gnu::noinline]] void find(uint64_t key, const c10::FunctionSchema& schema, OperatorInfo& op) {
    next_ = numbers_.find(key);
    if (next_ == 0) {
      if (sites_.size() == kMaxSites) clear();
      sites_.push_back({key, op.removable ? nullptr : &schema, &op});
      next_ = numbers_.add(key);
    }
    sites_[last_].next = next_;
  }

  void clear() {
    numbers_.clear();
    sites_.clear();
    sites_.emplace_back();  // Site 0 is none.
    last_ = next_ = 0;
  }

  PlainVector<Site> sites_;
  uint32_t last_ = 0;
  uint32_t next_ = 0;
  KeyTable numbers_;
};

}  // namespace torchtap::adapter
