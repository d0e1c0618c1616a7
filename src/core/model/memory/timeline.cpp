#include "core/model/memory/timeline.h"

#include <numeric>

namespace torchtap::model {

void MemoryTimeline::on_block(const Block& block) {
  const CallFacts& end = *block.pool->process->last_call;
  for (auto [entry, stop] = tracks_.equal_range(block.pool->index); entry != stop; ++entry) {
    Track& track = entry->second;
    const auto index_of = [&](uint64_t tick) {
      return static_cast<uint32_t>(
          std::ranges::lower_bound(track.moments, tick, {}, &PoolMoment::tick) -
          track.moments.begin());
    };
    const auto kind_at = [&](uint32_t index) {
      return block.kind_at(track.moments[index].call->position, end);
    };
    const uint32_t after = index_of(block.died);
    for (uint32_t first = index_of(block.counted); first < after;) {
      Band band{first, after - 1, kind_at(first), block.line(), block.shape};
      // Only the end of being saved changes a kind.
      while (kind_at(band.last) != band.kind) --band.last;
      if (const OptionalText module = block.module()) band.module = sites_.keep(*module);
      band.name = block.name ? sites_.keep(block.name->name) : block.op().value_or("");
      track.bands[band].add(block.bytes);
      first = band.last + 1;
    }
  }
}

std::vector<std::array<uint64_t, kMemoryKindNames.size()>> MemoryTimeline::Track::by_kind() const {
  std::vector<std::array<uint64_t, kMemoryKindNames.size()>> totals(moments.size() + 1);
  for (const auto& [band, amount] : bands) {
    totals[band.first][static_cast<size_t>(band.kind)] += amount.bytes;
    totals[band.last + 1][static_cast<size_t>(band.kind)] -= amount.bytes;
  }
  totals.pop_back();
  for (size_t index = 1; index < totals.size(); ++index) {
    for (size_t kind = 0; kind < kMemoryKindNames.size(); ++kind)
      totals[index][kind] += totals[index - 1][kind];
  }
  for (size_t index = 0; index < totals.size(); ++index) {
    auto& kinds = totals[index];
    const auto [kernel, unseen] = moments[index].beyond(std::reduce(kinds.begin(), kinds.end()));
    kinds[static_cast<size_t>(MemoryKind::kTemporary)] += kernel;
    kinds[static_cast<size_t>(MemoryKind::kOther)] += unseen;
  }
  return totals;
}

}  // namespace torchtap::model
