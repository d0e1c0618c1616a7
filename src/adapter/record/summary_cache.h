// The summaries that one thread keeps of large tensors on the host. Note [Reading arguments again]
// says when one may be reused.
//
// A *view* is a storage with a geometry, and has at most one slot, in a set that its hash chooses.
// Most views are of temporaries, which must not push out a weight that is used once per step. So a
// new view takes the slot of a storage that has died, and only in a full set the one that was used
// least recently.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "adapter/identity/storage_table.h"
#include "format/tensor_values.h"

namespace torchtap::adapter {

class SummaryCache {
 public:
  struct Slot {
    uint64_t key = 0;  // Identifies the contents that `values` describe. 0 in a new slot.
    TensorValues values;
  };

  // `view` is a hash of the storage's id and the geometry. The slot is valid until the next call.
  Slot& slot_of(uint64_t view, const StorageEntry& storage) {
    if (sets_.empty()) sets_.resize(kSets);
    Set& set = sets_[view % kSets];
    size_t way = 0;
    while (way < kWays && set.views[way] != view) ++way;
    if (way == kWays || set.ways[way].storage == nullptr) {
      way = way_to_replace(set);
      set.views[way] = view;
      set.ways[way] = {&storage, storage.id.load(std::memory_order_relaxed), 0, {}};
    }
    set.ways[way].last_use = ++uses_;
    return set.ways[way].slot;
  }

 private:
  static constexpr size_t kSets = 1024;
  static constexpr size_t kWays = 8;

  struct Way {
    // An entry is never freed, and its id changes some time after its storage has died.
    const StorageEntry* storage = nullptr;
    uint64_t storage_id = 0;
    uint64_t last_use = 0;
    Slot slot;
  };
  struct Set {
    std::array<uint64_t, kWays> views{};
    std::array<Way, kWays> ways;
  };

  static size_t way_to_replace(const Set& set) {
    size_t oldest = 0;
    for (size_t index = 0; index < kWays; ++index) {
      const Way& way = set.ways[index];
      if (way.storage == nullptr ||
          way.storage->id.load(std::memory_order_relaxed) != way.storage_id) {
        return index;
      }
      if (way.last_use < set.ways[oldest].last_use) oldest = index;
    }
    return oldest;
  }

  std::vector<Set> sets_;
  uint64_t uses_ = 0;
};

}  // namespace torchtap::adapter
