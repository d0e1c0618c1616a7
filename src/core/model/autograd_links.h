// Links each backward call to the forward call that built its autograd node.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/paged_table.h"
#include "core/model/numbering.h"
#include "core/reader/signature_cache.h"

namespace torchtap::model {

// Nodes have consecutive numbers, so they share a ring in which new ones replace the oldest.
class AutogradLinks {
 public:
  // Takes the calls of all levels as they end. A nested call ends first, and so claims its nodes
  // before the call around it can.
  void claim_nodes(const Call& call) {
    for (uint64_t node = call.first_node; node != end_of_nodes(call); ++node) {
      Builder& builder = builder_of(call, node);
      if (builder.node != node + call.process_key()) builder = {node + call.process_key(), call.id};
    }
  }

  // Notes the index that a call has in the listing, for the backward calls to come.
  void note_index(const Entry& entry) {
    const Call& call = *entry.call;
    for (uint64_t node = call.first_node; node != end_of_nodes(call); ++node) {
      Builder& builder = builder_of(call, node);
      if (builder.id == call.id) builder.index = entry.index;
    }
  }

  // Sets the entry's `forward_id` and `forward_index`.
  void link(Entry& entry) {
    const Call& call = *entry.call;
    entry.forward_id = entry.forward_index = std::nullopt;
    if (call.context.node == 0) return;
    const Builder& builder = builder_of(call, call.context.node);
    if (builder.node != call.context.node + call.process_key()) return;
    entry.forward_id = builder.id;
    entry.forward_index = builder.index;
  }

 private:
  struct Builder {
    uint64_t node = 0;  // Plus the key of its process.
    uint64_t id = 0;
    std::optional<uint64_t> index;
  };

  static uint64_t end_of_nodes(const Call& call) {
    constexpr uint64_t kMaxNodesOfCall = 4096;
    return call.first_node + std::min(call.nodes, kMaxNodesOfCall);
  }

  // The high bits of a node are its thread. Each thread starts at its own point of the ring.
  Builder& builder_of(const Call& call, uint64_t node) {
    return builders_[node + mix(node >> 40, call.process_key())];
  }

  PagedTable<Builder, 16 * kCacheSlots> builders_;
};

}  // namespace torchtap::model
