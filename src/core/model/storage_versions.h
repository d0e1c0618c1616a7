// Which writes make up the present contents of each storage. All questions that follow data through
// memory share this, and each attaches its own value to a write.
//
// Each write makes a new version of a region. A storage keeps its versions in order, less those
// that a later one covers. The newest version that overlaps a tensor is the last write to any of
// that tensor's elements, through whichever view it was made.
//
// Memory is bounded in two ways, and a caller can notice both. A storage that has too many versions
// merges the older half into one. Storages that have long been unused are forgotten.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "base/recent_map.h"
#include "core/model/call_tensors.h"

namespace torchtap::model {

// Enough for the parameters in a flat buffer. Each access to a storage looks at all its versions.
inline constexpr size_t kMaxVersionsOfStorage = 1024;

template <typename T = std::monostate>
class StorageVersions {
 public:
  struct Version {
    Region region;
    uint64_t time = 0;  // See now().
    T value;
    // It stands for many writes: it spans their regions, and has the time of the newest and the
    // value of the oldest.
    bool merged = false;
  };

  // At least the last `capacity` storages and versions that were used are remembered.
  explicit StorageVersions(size_t capacity = size_t{1} << 18) : storages_(capacity) {}

  // The number of writes so far, which serves as a clock.
  uint64_t now() const { return now_; }

  // Writes up to this time may have been forgotten.
  uint64_t forgotten_until() const { return forgotten_until_; }

  bool tracks(uint64_t storage) { return find(storage) != nullptr; }

  void write(const Memory& memory, T value = {}) {
    if (memory.region.empty()) return;
    std::vector<Version>& versions = versions_of(memory.storage);
    const size_t count = versions.size();
    std::erase_if(versions, [&](const Version& old) { return memory.region.covers(old.region); });
    if (versions.size() == kMaxVersionsOfStorage) merge_older_half(versions);
    versions.push_back({memory.region, ++now_, std::move(value)});
    if (versions.size() > count) storages_.count_growth();
  }

  // For a write that is of no interest, other than that it replaces earlier ones.
  void overwrite(const Memory& memory) {
    erase_versions(memory.storage,
                   [&](const Version& old) { return memory.region.covers(old.region); });
  }

  // Drops the versions of a storage whose values pass `test`.
  template <typename Test>
  void erase_if(uint64_t storage, const Test& test) {
    erase_versions(storage, [&](const Version& version) { return test(version.value); });
  }

  // The newest version that overlaps `memory` and whose value passes `test`, or null. It is valid
  // until this object is next used.
  template <typename Test>
  const Version* latest(const Memory& memory, const Test& test) {
    const std::vector<Version>* versions = find(memory.storage);
    for (size_t index = versions != nullptr ? versions->size() : 0; index-- > 0;) {
      const Version& version = (*versions)[index];
      if (version.region.overlaps(memory.region) && test(version.value)) return &version;
    }
    return nullptr;
  }
  const Version* latest(const Memory& memory) {
    return latest(memory, [](const T&) { return true; });
  }

  // Calls `see` with each version that overlaps `memory`, the newest first.
  template <typename See>
  void visit(const Memory& memory, const See& see) {
    const std::vector<Version>* versions = find(memory.storage);
    for (size_t index = versions != nullptr ? versions->size() : 0; index-- > 0;) {
      if ((*versions)[index].region.overlaps(memory.region)) see((*versions)[index]);
    }
  }

 private:
  template <typename Test>
  void erase_versions(uint64_t storage, const Test& test) {
    std::vector<Version>* versions = find(storage);
    if (versions != nullptr && std::erase_if(*versions, test) != 0 && versions->empty()) {
      storages_.erase(storage);
    }
  }

  static void merge_older_half(std::vector<Version>& versions) {
    const auto others = std::span(versions).subspan(1, versions.size() / 2);
    Version& oldest = versions.front();
    for (const Version& version : others) oldest.region.extend_over(version.region);
    oldest.time = others.back().time;
    oldest.merged = true;
    versions.erase(versions.begin() + 1, versions.begin() + 1 + std::ssize(others));
  }

  std::vector<Version>* find(uint64_t storage) {
    if (storages_.empty()) return nullptr;
    std::vector<Version>* versions = storages_.find(storage);
    note_generation();
    return versions;
  }

  std::vector<Version>& versions_of(uint64_t storage) {
    std::vector<Version>& versions = storages_[storage];
    note_generation();
    return versions;
  }

  // The generation that the map has just dropped was last used before the previous changeover.
  void note_generation() {
    if (std::exchange(generation_, storages_.generation()) == storages_.generation()) return;
    forgotten_until_ = std::exchange(generation_began_, now_);
  }

  RecentMap<std::vector<Version>> storages_;
  uint64_t now_ = 0;
  uint64_t generation_ = 0;
  uint64_t generation_began_ = 0;
  uint64_t forgotten_until_ = 0;
};

}  // namespace torchtap::model
