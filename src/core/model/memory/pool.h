// The memory of one device in one process, and the blocks of a process. They follow memory events,
// and know nothing of calls.
//
// A *span* is a stretch of a process's events without a gap. A window of `--steps` begins one, and
// so does the first event after damage. Memory that exists then is found only as it is used, so a
// span's *opening* amount is known at its end. A second pass is told it from the start.
#pragma once

#include <list>
#include <map>
#include <string>
#include <unordered_map>

#include "core/model/memory/block.h"

namespace torchtap::model {

// How much memory a pool has at one tick.
struct PoolMoment {
  uint64_t tick = 0;
  uint64_t bytes = 0;
  // From a device's statistics: what a kernel held for a while, and what the allocator has taken
  // from the device.
  uint64_t kernel_bytes = 0;
  std::optional<uint64_t> reserved_bytes;
  KnownCall call;

  // What a device holds beyond its blocks: a kernel's temporaries, and what no call has shown.
  std::pair<uint64_t, uint64_t> beyond(uint64_t block_bytes) const {
    const uint64_t rest = bytes - std::min(bytes, block_bytes);
    return {std::min(rest, kernel_bytes), rest - std::min(rest, kernel_bytes)};
  }
};

struct BlockTable;

struct MemoryPool {
  size_t index = 0;  // Among all of a trace, in the order of their first events.
  BlockTable* process = nullptr;
  uint16_t device = 0;
  std::string name;

  uint64_t opening = 0;
  uint64_t existing = 0;  // What has been found so far of the true opening amount.
  uint64_t bytes = 0;     // Includes `opening`.
  uint64_t in_blocks = 0;
  uint64_t external = 0;
  // Set once the allocator has given statistics: the least that no block has accounted for.
  std::optional<uint64_t> unexplained;
  std::optional<uint64_t> reserved;
  std::map<uint64_t, std::list<Block>::iterator> by_address;

  // Since the last call.
  bool changed = false;
  std::optional<PoolMoment> highest;
  std::optional<PoolMoment> failure;
  uint64_t request = 0;  // The bytes of the last allocation, or of the one that failed.

  bool is_cpu() const { return device == 0; }
  PoolMoment moment(uint64_t tick) const { return {tick, bytes, 0, reserved}; }
};

struct BlockTable {
  ProcessInfo info;
  std::list<MemoryPool> pools;
  std::list<Block> alive;  // In the order of `born`.
  std::list<Block> ended;  // Since the last call.
  std::unordered_map<uint64_t, Block*> by_storage;
  uint64_t tick = 0;
  uint64_t span_start = 0;
  KnownCall last_call;
  bool runs_model = false;

  Block* find(uint64_t storage) const {
    const auto found = by_storage.find(storage);
    return found != by_storage.end() ? found->second : nullptr;
  }

  // `compiled` says that Inductor's code may be running, which allocates without calls.
  void apply(MemoryPool& pool, const MemoryEvent& event, bool compiled);
  // A device's events come all at once when a call ends, so only their end is a true moment.
  void end_batch();

 private:
  Block& add(MemoryPool& pool, const MemoryEvent& event, MemorySource source);
  void end(Block& block);
  void bind(MemoryPool& pool, const MemoryEvent& event, bool compiled);
  void note_height(MemoryPool& pool, uint64_t kernel_bytes = 0) const;
  void measure(MemoryPool& pool, const MemoryEvent& level) const;
  void count_tensor(Block& block, const MemoryEvent& event) const;
};

}  // namespace torchtap::model
