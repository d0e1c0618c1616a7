// Remembers which forward call built each autograd node, until backward runs the node.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "adapter/origin/locator.h"
#include "base/zero_pages.h"
#include "format/format.h"

namespace torchtap::adapter {

// The node_key() of the autograd node that this thread is running, or 0.
inline uint64_t running_node() {
  const auto node = torch::autograd::get_current_node();
  return node ? node_key(node->thread_id(), node->sequence_nr()) : 0;
}

struct ForwardCall {
  const CallOrigin* origin = nullptr;
  const Text* op = nullptr;  // May be null.
  bool compiled = false;
};

// A ring that all threads share without a lock. A node is forgotten once about `kSize` newer nodes
// have been built. If that happens while it is being read, it may get the newer node's origin.
template <size_t kSize>
class NodeOrigins {
 public:
  static constexpr size_t kCapacity = kSize;

  static void remember(uint64_t node, const ForwardCall& call) {
    Slot& slot = slot_of(node);
    slot.origin.store(call.origin, std::memory_order_release);
    slot.op.store(call.op, std::memory_order_release);
    slot.key.store(node | (call.compiled ? kCompiledBit : 0), std::memory_order_release);
  }

  // Its `origin` is null if the node is unknown.
  static ForwardCall find(uint64_t node) {
    const Slot& slot = slot_of(node);
    const uint64_t key = slot.key.load(std::memory_order_acquire);
    if ((key & ~kCompiledBit) != node) return {};
    return {slot.origin.load(std::memory_order_acquire), slot.op.load(std::memory_order_acquire),
            (key & kCompiledBit) != 0};
  }

 private:
  static constexpr uint64_t kCompiledBit = uint64_t{1} << 63;

  struct Slot {
    std::atomic<uint64_t> key;
    std::atomic<const CallOrigin*> origin;
    std::atomic<const Text*> op;
  };

  // Each thread numbers its nodes from 0, so each starts at a different offset in the ring.
  static Slot& slot_of(uint64_t node) {
    static const ZeroPages<Slot, kSize> ring;
    return ring[node + (node >> 40) * 162'013];
  }
};

}  // namespace torchtap::adapter
