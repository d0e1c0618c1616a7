// What a replay of the trace so far would hold in each storage and generator. All threads share it.
// replay_recorder.h says how it is used.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "adapter/identity/storage_table.h"
#include "format/geometry.h"
#include "format/summary.h"
#include "scan/scan.h"

namespace torchtap::adapter {

// A tensor whose summary is that of what the replay holds.
struct KnownView {
  Footprint footprint;
  uint64_t order = 0;  // Two views with one footprint and one order have the same hash.
  bool row_major = false;
  Element element{};
  uint64_t item_bytes = 0;
  uint64_t count = 0;
  Summary summary;
};

struct ReplayedStorage {
  static constexpr size_t kMaxViews = 8;

  const StorageEntry* entry = nullptr;
  std::optional<uint64_t> bytes;  // Its size, once the trace has told it.
  KnownBytes known{kMaxViews};
  std::vector<KnownView> views;  // The newest last.
  bool addressed = false;        // Since the last check, the program has taken its address.

  void add_view(const KnownView& view);
  void drop_views(const Footprint& part);
  void forget();
};

class ReplayMemory {
 public:
  // Locks the process's instance for the lifetime of this object. Its holder must not wait for the
  // GIL or a device. `epoch` changes whenever storages may have changed unseen.
  explicit ReplayMemory(uint64_t epoch);

  ReplayedStorage& of(const StorageEntry& entry);

  struct Generator {
    uint64_t number = 0;
    uint64_t state = 0;  // A hash, after its last draw.
    // Since its state was last stored.
    uint64_t draws = 0;
    uint64_t drawn_bytes = 0;
  };
  Generator& generator(const void* address);

  static void after_fork();

 private:
  struct Shared {
    std::mutex mutex;
    uint64_t epoch = 0;
    std::unordered_map<uint64_t, ReplayedStorage> storages;  // By id.
    size_t sweep_at = 0;
    std::unordered_map<const void*, Generator> generators;
  };
  static Shared*& shared();

  Shared& shared_;
  std::scoped_lock<std::mutex> lock_;
};

}  // namespace torchtap::adapter
