// What `--memory` records. The events of a process have one order, whichever threads they happen
// on. They are stored in numbered *batches*, each with the call that ends next.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/layers.h"

namespace torchtap::format {

struct MemoryEvent {
  enum class Kind : uint8_t {
    // The CPU's allocator.
    kAllocated,
    kFreed,
    kFailed,
    // Where a storage's memory is. It is repeated now and then, and when that changes.
    kStorage,
    kExternalStorage,  // The same for memory that is not from the device's allocator.
    // A storage has died whose memory is not from the CPU's allocator.
    kReleased,
    // A tensor on this memory has appeared or died: one that has a grad_fn and is no view, or one
    // that covers only a small part of it.
    kGraph,
    kSmallView,
    // The statistics of a device's allocator.
    kLevel,
  };
  // How many of `words` each kind has.
  static constexpr std::array<uint8_t, 9> kWordCounts{1, 0, 1, 2, 2, 0, 0, 1, 3};

  Kind kind = Kind::kAllocated;
  uint16_t device = 0;  // A packed DeviceCode.
  uint64_t address = 0;
  std::array<uint64_t, 3> words{};
  // For a storage: a call has just returned it. For a tensor: it has appeared.
  bool is_new = false;

  uint64_t head() const {
    return uint64_t{device} << 5 | (is_new ? 16 : 0) | static_cast<uint64_t>(kind);
  }
  static MemoryEvent of_head(uint64_t head) {
    return {
        static_cast<Kind>(head & 15), static_cast<uint16_t>(head >> 5), 0, {}, (head & 16) != 0};
  }
  bool is_known() const { return static_cast<size_t>(kind) < kWordCounts.size(); }

  size_t word_count() const { return kWordCounts[static_cast<size_t>(kind)]; }
  bool has_address() const { return kind != Kind::kLevel && kind != Kind::kFailed; }
  bool is_storage() const { return kind == Kind::kStorage || kind == Kind::kExternalStorage; }

  uint64_t bytes() const { return words[0]; }    // For a level, all that are allocated.
  uint64_t storage() const { return words[1]; }  // Its id.
  // For a level: a new record of the allocator since the last level, or 0.
  uint64_t peak_bytes() const { return words[1]; }
  uint64_t reserved_bytes() const { return words[2]; }
};

struct MemoryBatch {
  uint64_t number = 0;  // Consecutive within a process, so a gap shows that events are missing.
  std::span<const MemoryEvent> events;
};

inline constexpr size_t kMaxEventsInBatch = size_t{1} << 22;
// A writer splits a batch into notes of at most this many events.
inline constexpr size_t kMaxEventsInNote = size_t{1} << 16;

// What a memory note's numbers are relative to. Zero at the start of a segment.
struct MemoryCursor {
  uint64_t batch = 0;
  uint64_t address = 0;
  uint64_t storage = 0;
};

}  // namespace torchtap::format
