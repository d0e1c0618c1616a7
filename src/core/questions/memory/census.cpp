#include "core/questions/memory/census.h"

#include <numeric>
#include <utility>

#include "base/text/numbers.h"
#include "base/text/strings.h"

namespace torchtap::questions::memory {
namespace {

template <typename Size>
void keep_largest(std::vector<LiveBlock>& kept, const LiveBlock& live, const Size& size_of) {
  constexpr size_t kListedBlocks = 20;
  const auto order = [&](const LiveBlock& one) {
    return std::pair(UINT64_MAX - size_of(one), one.block.born);
  };
  const auto place = std::ranges::upper_bound(kept, order(live), {}, order);
  if (place - kept.begin() == kListedBlocks) return;
  kept.insert(place, live);
  if (kept.size() > kListedBlocks) kept.pop_back();
}

}  // namespace

void Census::add(const Block& block) {
  if (block.pool->index != pool || !block.is_alive_at(moment.tick)) return;
  const CallFacts& end = *block.pool->process->last_call;
  const MemoryKind kind = block.kind_at(moment.call->position, end);
  const std::optional<Holding> holding = block.holding_at(*moment.call, end);
  by_kind[static_cast<size_t>(kind)].add(block.bytes);
  by_module[std::optional<std::string>(block.module())].add(block.bytes);
  by_line[block.line()].add(block.bytes);
  by_source[static_cast<size_t>(block.source)].add(block.bytes);
  if (holding) by_holding[static_cast<size_t>(*holding)].add(block.bytes);
  LiveBlock& live = alike[{block.made->place, block.shape, block.bytes, kind, holding,
                           block.name ? block.born : 0}];
  if (++live.count == 1 || block.born < live.block.born) live = {block, kind, holding, live.count};
}

void Census::finish() {
  for (const auto& [key, live] : std::exchange(alike, {})) {
    keep_largest(largest, live, [](const LiveBlock& one) { return one.block.bytes; });
    if (!live.holding || live.holding == Holding::kSaved) continue;
    keep_largest(idle, live, [](const LiveBlock& one) { return one.count * one.block.bytes; });
  }
  uint64_t in_blocks = 0;
  for (const Share& share : by_kind) in_blocks += share.bytes;
  const auto [kernel, unseen] = moment.beyond(in_blocks);
  unseen_bytes = unseen;
  by_source[static_cast<size_t>(MemorySource::kAllocated)].bytes += kernel + unseen;
  if (kernel != 0) {
    const CallPlace& place = *moment.call->place;
    by_kind[static_cast<size_t>(MemoryKind::kTemporary)].bytes += kernel;
    by_module[std::optional<std::string>(place.module)].bytes += kernel;
    by_line[place.line].bytes += kernel;
  }
  if (unseen != 0) {
    by_kind[static_cast<size_t>(MemoryKind::kOther)].bytes += unseen;
    by_module[std::nullopt].bytes += unseen;
    by_line[nullptr].bytes += unseen;
  }
}

std::string kinds_text(const Census& census) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"parameters", "buffers", "gradients", "optimizer state", "activations saved for backward",
       "inputs", "temporaries", "other tensors"});
  std::array<size_t, kWords.size()> kinds{};
  std::iota(kinds.begin(), kinds.end(), 0);
  std::ranges::stable_sort(kinds, std::greater(),
                           [&](size_t kind) { return census.by_kind[kind].bytes; });
  Strings parts;
  for (const size_t kind : kinds) {
    const uint64_t bytes = census.by_kind[kind].bytes;
    if (bytes > census.moment.bytes / 100)
      parts.push_back(concat({format_bytes(bytes), " of ", kWords[kind]}));
  }
  return join(parts, ", ");
}

}  // namespace torchtap::questions::memory
