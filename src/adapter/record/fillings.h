// The Filling (summary_queue.h) of each storage on a device that `empty` has lately made.
#pragma once

#include <memory>
#include <mutex>

#include "adapter/device/summary_queue.h"
#include "base/recent_map.h"

namespace torchtap::adapter {

// One for the process, as one thread may allocate what another uses.
class Fillings {
 public:
  static Fillings& get() {
    static auto* const fillings = new Fillings();
    return *fillings;
  }

  std::shared_ptr<Filling> add(uint64_t storage_id) {
    const std::scoped_lock lock(mutex_);
    return by_storage_[storage_id] = std::make_shared<Filling>();
  }

  std::shared_ptr<Filling> find(uint64_t storage_id) {
    const std::scoped_lock lock(mutex_);
    const auto* found = by_storage_.find(storage_id);
    return found != nullptr ? *found : nullptr;
  }

 private:
  std::mutex mutex_;
  RecentMap<std::shared_ptr<Filling>> by_storage_{size_t{1} << 15};
};

}  // namespace torchtap::adapter
