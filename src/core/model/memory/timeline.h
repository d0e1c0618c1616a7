// What is alive at each of some moments of a pool, for a chart.
#pragma once

#include <map>

#include "core/model/memory/ledger.h"

namespace torchtap::model {

class MemoryTimeline final : public MemoryObserver {
 public:
  // Blocks that are alike, and alive from moment `first` to `last`.
  struct Band {
    uint32_t first = 0;
    uint32_t last = 0;
    MemoryKind kind = MemoryKind::kOther;
    const SourceLine* line = nullptr;  // Null for memory that is older than the recording.
    const TensorShape* shape = nullptr;
    OptionalText module;
    std::string_view name;  // Or else its operator.

    auto operator<=>(const Band&) const = default;
  };
  struct Track {
    std::vector<PoolMoment> moments;  // In order.
    std::map<Band, Share> bands;

    // For each moment, the bytes of each kind. They add up to the moment's.
    std::vector<std::array<uint64_t, kMemoryKindNames.size()>> by_kind() const;
  };

  explicit MemoryTimeline(Sites& sites) : sites_(sites) {}

  // Returns the track, which is complete after the pass.
  const Track& add_track(size_t pool, std::vector<PoolMoment> moments) {
    return tracks_.emplace(pool, Track{std::move(moments)})->second;
  }

  void on_block(const Block& block) override;

 private:
  Sites& sites_;
  std::multimap<size_t, Track> tracks_;
};

}  // namespace torchtap::model
