// Follows the memory of a trace that was recorded with --memory.
//
//   pool.h    applies each call's events to the blocks that are alive
//   uses.h    notes what the call does with those blocks: names, saves, reads
//   block.h   tells from that what a block is for, and why it is alive
//
// The ledger keeps only what is alive. Its observers keep what they need of the rest.
#pragma once

#include <string>
#include <vector>

#include "core/model/memory/uses.h"
#include "core/reader/progress.h"

namespace torchtap::model {

// For each pool, the opening amount of each of its spans.
using Openings = std::vector<std::vector<uint64_t>>;

// Without Openings, each span opens with this much, so that freeing old memory cannot go below 0.
inline constexpr uint64_t kUnknownOpening = uint64_t{1} << 62;

class MemoryObserver {
 public:
  // Before the first events of a new step.
  virtual void on_step(BlockTable& /*process*/) {}
  // For each call, and each pool of its process: the most that it held during the call.
  virtual void on_moment(const MemoryPool& /*pool*/, const PoolMoment& /*moment*/,
                         const Call& /*call*/) {}
  // After those, for a call of level `op` or an event.
  virtual void on_call(BlockTable& /*process*/, const Call& /*call*/,
                       const CallBlocks& /*blocks*/) {}
  // When a block has been freed, or its span ends.
  virtual void on_block(const Block& /*block*/) {}
  // Before the blocks that are left.
  virtual void on_span_end(BlockTable& /*process*/) {}

 protected:
  ~MemoryObserver() = default;
};

class MemoryLedger {
 public:
  // All must outlive it.
  MemoryLedger(Sites& sites, std::vector<MemoryObserver*> observers,
               const Openings* openings = nullptr)
      : sites_(sites), observers_(std::move(observers)), openings_(openings) {}

  // Takes all that a Reader gives after include_memory().
  void see(const Call& call);
  void finish();

  // see() and finish(), for a whole trace.
  void read(Reader& reader, Progress& progress);

 private:
  struct Process {
    BlockTable blocks;
    BlockUses uses;
    std::optional<uint64_t> batch;
    uint64_t claimed_tick = 0;
    uint64_t position = 0;
    uint64_t step = 0;
    uint64_t period = 0;
  };

  Process& process_of(const Call& call);
  MemoryPool& pool_of(Process& process, uint16_t device, const Call& call);
  void open_span(MemoryPool& pool);
  void apply_events(Process& process, const Call& call);
  KnownCall keep(Process& process, const Call& call);
  void claim(Process& process, const KnownCall& known, const Call& call);
  void retire(BlockTable& blocks, const KnownCall& freed);
  void end_span(Process& process);

  Sites& sites_;
  std::vector<MemoryObserver*> observers_;
  const Openings* openings_;
  std::map<uint64_t, Process> processes_;
  std::vector<size_t> spans_;  // How many each pool has had.
  CallBlocks call_blocks_;
};

}  // namespace torchtap::model
