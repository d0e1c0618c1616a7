// What is alive in one pool at one moment.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/model/memory/ledger.h"

namespace torchtap::questions::memory {

// The oldest of some blocks that are alike: of one size, from one place, and held for one reason.
struct LiveBlock {
  Block block;
  MemoryKind kind;
  std::optional<Holding> holding;
  uint64_t count = 0;
};

struct Census {
  size_t pool = 0;
  PoolMoment moment;

  // Each of these adds up to the moment's bytes, once finish() has been called.
  std::array<Share, kMemoryKindNames.size()> by_kind{};
  std::map<std::optional<std::string>, Share> by_module;
  std::map<const SourceLine*, Share> by_line;  // Null if no recorded line has made it.
  std::array<Share, kMemorySourceNames.size()> by_source{};

  std::array<Share, kHoldingNames.size()> by_holding{};
  uint64_t unseen_bytes = 0;  // In a device's statistics, and in no tensor of any call.
  std::vector<LiveBlock> largest;
  std::vector<LiveBlock> idle;  // The largest that a small view pins, or that are no longer used.
  // Only until finish(). The last number tells named blocks apart.
  std::map<std::tuple<const CallPlace*, const TensorShape*, uint64_t, MemoryKind,
                      std::optional<Holding>, uint64_t>,
           LiveBlock>
      alike{};

  // For each block as it ends.
  void add(const Block& block);
  void finish();
};

// "1.2 GB of parameters, 300 MB of ...", the largest first.
std::string kinds_text(const Census& census);

}  // namespace torchtap::questions::memory
