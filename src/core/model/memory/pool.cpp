#include "core/model/memory/pool.h"

#include <algorithm>

namespace torchtap::model {
namespace {

// The block that starts at `address`, or with `bytes`, also one that holds all of those.
Block* block_at(MemoryPool& pool, uint64_t address, std::optional<uint64_t> bytes = {}) {
  const auto after = pool.by_address.upper_bound(address);
  if (after == pool.by_address.begin()) return nullptr;
  Block& block = *std::prev(after)->second;
  const uint64_t offset = address - block.address;
  return offset == 0 || (bytes && offset < block.bytes && *bytes <= block.bytes - offset) ? &block
                                                                                          : nullptr;
}

}  // namespace

void BlockTable::apply(MemoryPool& pool, const MemoryEvent& event, bool compiled) {
  using enum MemoryEvent::Kind;
  ++tick;
  switch (event.kind) {
    case kAllocated:
      if (!pool.failure) pool.request = event.bytes();
      add(pool, event, MemorySource::kAllocated).reports_free = true;
      return;
    case kFreed:
      if (Block* block = block_at(pool, event.address)) end(*block);
      return;
    case kFailed:
      pool.request = event.bytes();
      pool.failure = pool.moment(tick);
      return;
    case kStorage:
    case kExternalStorage:
      return bind(pool, event, compiled);
    case kReleased:
      if (Block* block = block_at(pool, event.address, 0);
          block != nullptr && --block->holders == 0 && !block->reports_free) {
        end(*block);
      }
      return;
    case kGraph:
    case kSmallView:
      if (Block* block = block_at(pool, event.address)) count_tensor(*block, event);
      return;
    case kLevel:
      return measure(pool, event);
  }
}

void BlockTable::end_batch() {
  for (MemoryPool& pool : pools) {
    if (pool.changed && !pool.is_cpu()) note_height(pool);
  }
}

Block& BlockTable::add(MemoryPool& pool, const MemoryEvent& event, MemorySource source) {
  if (Block* stale = block_at(pool, event.address)) end(*stale);
  const bool existing = source == MemorySource::kExisting;
  Block& block = alive.emplace_back();
  block.pool = &pool;
  block.address = event.address;
  block.bytes = event.bytes();
  block.born = tick;
  block.counted = existing ? span_start : tick;
  block.source = source;
  block.seen_late = existing || (source == MemorySource::kExternal && !event.is_new);
  pool.by_address[event.address] = std::prev(alive.end());
  pool.changed = true;

  (source == MemorySource::kExternal ? pool.external : pool.in_blocks) += block.bytes;
  if (!existing) {
    pool.bytes += block.bytes;
    if (pool.is_cpu()) note_height(pool);
  } else if (pool.unexplained) {
    *pool.unexplained -= block.bytes;
  } else {
    pool.existing += block.bytes;
  }
  return block;
}

void BlockTable::end(Block& block) {
  MemoryPool& pool = *block.pool;
  block.died = tick;
  pool.bytes -= block.bytes;
  (block.source == MemorySource::kExternal ? pool.external : pool.in_blocks) -= block.bytes;
  pool.changed = true;
  for (const uint64_t storage : block.storages) {
    if (find(storage) == &block) by_storage.erase(storage);
  }
  ended.splice(ended.end(), alive, pool.by_address.extract(block.address).mapped());
}

void BlockTable::bind(MemoryPool& pool, const MemoryEvent& event, bool compiled) {
  const bool external = event.kind == MemoryEvent::Kind::kExternalStorage;
  // torch.from_numpy(tensor.numpy()) and a slice of a storage share a block that is counted.
  Block* block =
      block_at(pool, event.address, external ? std::optional(event.bytes()) : std::nullopt);
  Block* before = find(event.storage());
  if (before != nullptr) {
    if (before == block && (block->reports_free || event.bytes() <= block->bytes)) return;
    by_storage.erase(event.storage());
    if (--before->holders == 0 && !before->reports_free) end(*before);
    if (before == block) block = nullptr;
  }
  if (event.bytes() == 0) return;
  if (block != nullptr && !block->reports_free &&
      (external ? event.bytes() > block->bytes && block->source == MemorySource::kExternal
                : !pool.is_cpu())) {
    // Its place goes to a larger part of the same array, or it was freed unseen.
    const uint32_t holders = external ? block->holders : 0;
    block = &add(pool, event, external ? MemorySource::kExternal : MemorySource::kAllocated);
    block->holders = holders;
  } else if (block == nullptr) {
    // All that the CPU's allocator gives out is seen. On a device, so are the results of calls.
    const bool existed = pool.is_cpu() || (!event.is_new && before == nullptr && !compiled &&
                                           event.bytes() <= pool.unexplained.value_or(UINT64_MAX));
    block = &add(pool, event,
                 external  ? MemorySource::kExternal
                 : existed ? MemorySource::kExisting
                           : MemorySource::kAllocated);
    block->reports_free = pool.is_cpu() && !external;
  }
  ++block->holders;
  // Many short-lived storages can wrap one array in turn.
  constexpr size_t kMaxStorages = 16;
  if (block->storages.size() == kMaxStorages) {
    if (find(block->storages.back()) == block) by_storage.erase(block->storages.back());
    block->storages.pop_back();
  }
  block->storages.push_back(event.storage());
  by_storage[event.storage()] = block;
}

void BlockTable::note_height(MemoryPool& pool, uint64_t kernel_bytes) const {
  if (pool.highest && pool.highest->bytes >= pool.bytes + kernel_bytes) return;
  pool.highest = {tick, pool.bytes + kernel_bytes, kernel_bytes, pool.reserved};
}

void BlockTable::measure(MemoryPool& pool, const MemoryEvent& level) const {
  const uint64_t unexplained = level.bytes() - std::min(level.bytes(), pool.in_blocks);
  pool.unexplained = std::min(unexplained, pool.unexplained.value_or(UINT64_MAX));
  pool.existing = 0;
  pool.bytes = pool.opening + pool.external + level.bytes();
  pool.reserved = level.reserved_bytes();
  pool.changed = true;
  if (level.peak_bytes() > level.bytes()) note_height(pool, level.peak_bytes() - level.bytes());
}

void BlockTable::count_tensor(Block& block, const MemoryEvent& event) const {
  const bool view = event.kind == MemoryEvent::Kind::kSmallView;
  uint32_t& count = view ? block.small_views : block.graphs;
  const uint64_t position = last_call ? last_call->position : 0;
  if (event.is_new) {
    if (view && count == 0) block.views_since = position + 1;
    if (view) block.view_bytes = event.bytes();
    ++count;
  } else if (count > 0) {
    --count;
    if (view) block.views_until = position;
  }
}

}  // namespace torchtap::model
