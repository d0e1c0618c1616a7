#include "adapter/identity/view_table.h"

#include <array>
#include <atomic>
#include <cstddef>

#include "base/words.h"
#include "base/zero_pages.h"

namespace torchtap::adapter {
namespace {

class KeyedId {
 public:
  uint64_t id() const { return id_.load(std::memory_order_relaxed); }

  uint64_t find(uint64_t key) const {
    const uint64_t found = id();
    return (check_.load(std::memory_order_relaxed) ^ found) == key ? found : 0;
  }

  void store(uint64_t key, uint64_t id) {
    check_.store(key ^ id, std::memory_order_relaxed);
    id_.store(id, std::memory_order_relaxed);
  }

 private:
  std::atomic<uint64_t> check_;
  std::atomic<uint64_t> id_;
};

struct ViewSlot {
  std::atomic<const void*> impl;
  std::atomic<uint64_t> used;
  KeyedId value;
};

constexpr size_t kViewSets = size_t{1} << 16;
constexpr size_t kViewWays = 8;

// The table is laid out way by way, so the pages of later ways stay untouched until they are
// needed.
ViewSlot& view_slot(const void* impl, size_t way) {
  static const ZeroPages<ViewSlot, kViewWays * kViewSets> slots(kViewSets);
  return slots[way * kViewSets + reinterpret_cast<uintptr_t>(impl) / 128 % kViewSets];
}

struct alignas(64) GeometrySet {
  std::array<KeyedId, 4> ways;
};

// Storage ids only increase, so the table is overwritten like a ring.
GeometrySet& geometry_set(uint64_t storage_id, uint64_t geometry) {
  constexpr size_t kSets = size_t{1} << 14;
  static const ZeroPages<GeometrySet, kSets> sets(kSets);
  return sets[storage_id / 4 + geometry % 32];
}

}  // namespace

uint64_t find_view(const void* impl, uint64_t key, uint64_t now) {
  for (size_t way = 0; way < kViewWays; ++way) {
    ViewSlot& slot = view_slot(impl, way);
    const void* held = slot.impl.load(std::memory_order_relaxed);
    if (held == nullptr) break;
    if (held == impl) {
      slot.used.store(now, std::memory_order_relaxed);
      return slot.value.find(key);
    }
  }
  return 0;
}

void remember_view(const void* impl, uint64_t key, uint64_t id, uint64_t now) {
  ViewSlot* chosen = &view_slot(impl, 0);
  for (size_t way = 0; way < kViewWays; ++way) {
    ViewSlot& slot = view_slot(impl, way);
    const void* held = slot.impl.load(std::memory_order_relaxed);
    if (held == impl || (held == nullptr && slot.impl.compare_exchange_strong(held, impl))) {
      chosen = &slot;
      break;
    }
    if (slot.used.load(std::memory_order_relaxed) < chosen->used.load(std::memory_order_relaxed)) {
      chosen = &slot;
    }
  }
  chosen->impl.store(impl, std::memory_order_relaxed);
  chosen->used.store(now, std::memory_order_relaxed);
  chosen->value.store(key, id);
}

void forget_view(const void* impl, uint64_t id) {
  for (size_t way = 0; way < kViewWays; ++way) {
    ViewSlot& slot = view_slot(impl, way);
    const void* held = slot.impl.load(std::memory_order_relaxed);
    if (held == nullptr) return;
    if (held == impl && slot.value.id() == id) slot.value.store(0, 0);
  }
}

uint64_t find_geometry(uint64_t storage_id, uint64_t geometry) {
  const uint64_t key = mix(storage_id, geometry);
  for (const KeyedId& way : geometry_set(storage_id, geometry).ways) {
    if (const uint64_t id = way.find(key)) return id;
  }
  return 0;
}

void remember_geometry(uint64_t storage_id, uint64_t geometry, uint64_t id) {
  const uint64_t key = mix(storage_id, geometry);
  auto& ways = geometry_set(storage_id, geometry).ways;
  KeyedId* chosen = ways.data();
  for (KeyedId& way : ways) {
    if (way.find(key) != 0) return way.store(key, id);
    if (way.id() < chosen->id()) chosen = &way;
  }
  chosen->store(key, id);
}

}  // namespace torchtap::adapter
