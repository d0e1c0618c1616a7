// Which taints lie in which memory.
//
// A write to a whole tensor replaces what was there, so the latest one explains a read. A write by
// index into a large tensor, as `buffer[rows] = x`, leaves the other rows as they were, and the
// trace may only bound its rows. Such *scattered* writes are kept apart, and all that overlap a
// read are its suspects.
#pragma once

#include <cstdint>
#include <vector>

#include "base/recent_map.h"
#include "core/model/storage_versions.h"
#include "core/model/touched_memory.h"
#include "core/questions/nan/ledger.h"

namespace torchtap::questions {

// A tensor's NaNs and its Infs can come from different sources.
struct Taints {
  Taint nan = 0;
  Taint inf = 0;

  Taint worst() const { return nan != 0 ? nan : inf; }
};

class TaintMap {
 public:
  explicit TaintMap(NanLedger& ledger) : ledger_(ledger) {}

  bool tracks(uint64_t storage) {
    return whole_.tracks(storage) || scattered_in(storage) != nullptr;
  }
  bool is_tainted(const Memory& memory) { return whole_.latest(memory) != nullptr; }

  // Empty `taints` stand for finite values.
  void write(const Memory& memory, Taints taints);
  void scatter(const TouchedMemory& part, Taints taints, bool overwrites);
  void forget_uninitialised(uint64_t storage);

  // The writes that explain the NaNs and the Infs of `values`, which `call` has read from `read`.
  Taints explain(const Call& call, const TouchedMemory& read, const TensorValues& values);

 private:
  struct Scattered {
    Region region;
    Taints taints;
    bool exact = false;
  };

  std::vector<Scattered>* scattered_in(uint64_t storage) {
    return scattered_.empty() ? nullptr : scattered_.find(storage);
  }
  void erase_scattered(const Memory& memory);
  Taints latest_whole(const Memory& memory, const TensorValues& values);
  Taint likeliest(const Call& call, const TouchedMemory& read, Taint whole, Taint Taints::* kind);

  NanLedger& ledger_;
  StorageVersions<Taints> whole_{size_t{1} << 20};
  RecentMap<std::vector<Scattered>> scattered_;  // By storage, from the oldest.
  RecentMap<bool> doubted_;  // By storage and taint: a scattered write may have replaced it.
};

}  // namespace torchtap::questions
