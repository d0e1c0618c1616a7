#include "adapter/record/replay_memory.h"

#include <utility>

namespace torchtap::adapter {
namespace {

constexpr size_t kMinStoragesBeforeSweep = 1024;
constexpr size_t kMaxGenerators = 256;

}  // namespace

void ReplayedStorage::add_view(const KnownView& view) {
  if (views.size() == kMaxViews) views.erase(views.begin() + 1);  // The oldest is often the whole.
  views.push_back(view);
}

void ReplayedStorage::drop_views(const Footprint& part) {
  std::erase_if(views, [&](const KnownView& view) { return view.footprint.overlaps(part); });
}

void ReplayedStorage::forget() {
  known = KnownBytes(kMaxViews);
  views.clear();
  addressed = false;
}

ReplayMemory::Shared*& ReplayMemory::shared() {
  static auto* instance = new Shared();
  return instance;
}

// The parent's instance is leaked, since one of its threads may have held the lock.
// NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
void ReplayMemory::after_fork() { shared() = new Shared(); }

ReplayMemory::ReplayMemory(uint64_t epoch) : shared_(*shared()), lock_(shared_.mutex) {
  if (epoch <= shared_.epoch) return;
  shared_.epoch = epoch;
  shared_.storages.clear();
  shared_.generators.clear();
}

ReplayedStorage& ReplayMemory::of(const StorageEntry& entry) {
  auto& storages = shared_.storages;
  if (storages.size() >= shared_.sweep_at) {
    std::erase_if(storages, [](const auto& item) { return item.second.entry->id != item.first; });
    shared_.sweep_at = 2 * storages.size() + kMinStoragesBeforeSweep;
  }
  ReplayedStorage& storage = storages[entry.id];
  storage.entry = &entry;
  return storage;
}

ReplayMemory::Generator& ReplayMemory::generator(const void* address) {
  auto& generators = shared_.generators;
  if (generators.size() == kMaxGenerators && !generators.contains(address)) generators.clear();
  return generators.try_emplace(address, Generator{generators.size() + 1}).first->second;
}

}  // namespace torchtap::adapter
