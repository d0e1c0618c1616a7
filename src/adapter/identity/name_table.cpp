#include "adapter/identity/name_table.h"

#include <mutex>
#include <unordered_map>

#include "base/spin_lock.h"
#include "base/words.h"

namespace torchtap::adapter {
namespace {

// StorageEntry::name holds a NameId, and above it the high bits of the named geometry.
constexpr uint64_t kNameMask = kMaxProcessNames - 1;
constexpr uint64_t kSeveralNames = ~kNameMask;

struct SharedNames {
  struct Name {
    const StorageEntry* entry;
    uint64_t storage_id;
    NameId id;
  };

  static uint64_t key_of(const StorageEntry& entry, uint64_t geometry) {
    return mix(entry.id.load(std::memory_order_relaxed), geometry & ~kNameMask);
  }

  static uint64_t own_key_of(const StorageEntry& entry, const SeenTensor& tensor) {
    return mix(key_of(entry, tensor.geometry), reinterpret_cast<uintptr_t>(tensor.impl()));
  }

  void add(const StorageEntry& entry, uint64_t key, NameId id) {
    if (names.size() > sweep_at) {
      // Entries are reused but never freed, so a changed id shows that the storage is gone.
      std::erase_if(names, [](const auto& known) {
        return known.second.entry->id.load(std::memory_order_relaxed) != known.second.storage_id;
      });
      sweep_at = 2 * names.size() + 256;
    }
    names[key] = {&entry, entry.id.load(std::memory_order_relaxed), id};
  }

  SpinLock lock;
  std::unordered_map<uint64_t, Name> names;
  size_t sweep_at = 0;
};

SharedNames*& shared_names() {
  static auto* names = new SharedNames();
  return names;
}

[[gnu::noinline]] NameId find_shared_name(const StorageEntry& entry, const SeenTensor& tensor) {
  SharedNames& shared = *shared_names();
  const std::scoped_lock lock(shared.lock);
  auto found = shared.names.find(SharedNames::own_key_of(entry, tensor));
  if (found == shared.names.end())
    found = shared.names.find(SharedNames::key_of(entry, tensor.geometry));
  return found != shared.names.end() ? found->second.id : 0;
}

}  // namespace

NameId find_name_on(const StorageEntry& entry, const SeenTensor& tensor) {
  const uint64_t word = entry.name.load(std::memory_order_acquire);
  if (word == kSeveralNames) return find_shared_name(entry, tensor);
  return (word ^ tensor.geometry) <= kNameMask ? word & kNameMask : 0;
}

[[gnu::noinline]] void set_name(const SeenTensor& tensor, NameId name, bool apart) {
  StorageEntry* entry = tensor.storage != nullptr ? find_storage(tensor.storage) : nullptr;
  if (entry == nullptr || name == 0) return;
  const uint64_t wanted = (tensor.geometry & ~kNameMask) | name;
  uint64_t word = entry->name.load(std::memory_order_relaxed);
  while (!apart && (word == 0 || (word ^ wanted) <= kNameMask)) {
    if (entry->name.compare_exchange_weak(word, wanted, std::memory_order_release)) return;
  }
  SharedNames& shared = *shared_names();
  const std::scoped_lock lock(shared.lock);
  word = entry->name.exchange(kSeveralNames);
  if (word != kSeveralNames)
    shared.add(*entry, SharedNames::key_of(*entry, word), word & kNameMask);
  const uint64_t own = SharedNames::own_key_of(*entry, tensor);
  shared.add(*entry,
             apart || shared.names.contains(own) ? own : SharedNames::key_of(*entry, wanted), name);
}

// The old map is leaked, because it may be in the middle of a change.
// NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
void forget_shared_names() { shared_names() = new SharedNames(); }

}  // namespace torchtap::adapter
