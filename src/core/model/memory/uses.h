// Notes in each block what calls do with it.
#pragma once

#include <vector>

#include "core/model/memory/pool.h"

namespace torchtap::model {

// A tensor of a call, if its block is known.
struct BlockUse {
  Block* block;
  const TensorRef* ref;
  bool requires_grad;
  bool is_new;  // A result in memory that the call has allocated.
};

struct CallBlocks {
  std::vector<BlockUse> inputs;
  std::vector<BlockUse> outputs;
};

// One for each process.
class BlockUses {
 public:
  // For a call of level `op`, or an event.
  void see(Sites& sites, BlockTable& blocks, const Call& call, const KnownCall& known,
           CallBlocks& found);

 private:
  void find_blocks(Sites& sites, BlockTable& blocks, const Call& call, const KnownCall& known,
                   bool results, std::vector<BlockUse>& found);
  void note_backward_use(Sites& sites, const Call& call, const CallFacts& known,
                         const BlockUse& use);
  void end_node(BlockTable& blocks, uint64_t position);

  // The autograd node that is running, and the saved storages that it has used.
  uint64_t node_ = 0;
  uint64_t node_stream_ = 0;
  std::vector<uint64_t> used_by_node_;
};

}  // namespace torchtap::model
