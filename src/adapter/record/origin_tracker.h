// Gives each call of one thread its context: origin, scopes, phase and autograd node.
//
// Note [Autograd nodes]
// A node takes its thread's next sequence number when it is built. So the node belongs to the
// innermost call that is open when the counter advances, or to the autograd.Function whose profiler
// range carries that number. NodeOrigins keeps that call's origin until backward runs the node.
#pragma once

#include <ATen/record_function.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adapter/origin/node_origins.h"
#include "base/plain_vector.h"
#include "format/context.h"

namespace torchtap::adapter {

// What the tracker knows about a call in progress.
struct TrackedCall {
  const CallOrigin* origin = nullptr;
  const void* frame = nullptr;  // The innermost Python frame when it began.
  const Text* op = nullptr;
  bool in_node = false;  // `origin` is that of the forward call.
  bool recomputed = false;
  uint64_t first_node = 0;  // The autograd nodes that it has built.
  uint64_t nodes = 0;
};

// The record_function ranges that are open on a thread. They can end in any order.
class ScopeStack {
 public:
  void push(const at::RecordFunction& event);
  // Returns whether the scope was the outermost step() of an optimizer.
  bool remove(const at::RecordFunction& event);
  void clear();

  bool in_optimizer() const { return in_optimizer_; }
  std::span<const Text> names() const { return names_; }
  uint64_t key() const { return key_; }

 private:
  struct Scope {
    const at::RecordFunction* event;
    std::string name;
  };

  void changed();

  std::vector<Scope> scopes_;  // The first `size_` are open. The rest are kept for their memory.
  size_t size_ = 0;
  std::vector<Text> names_;
  uint64_t key_ = 0;
  bool in_optimizer_ = false;
};

class OriginTracker {
 public:
  // Finds the origin of a call that begins at `depth`. `parent` is the enclosing call, or null. May
  // wait for the GIL.
  TrackedCall locate(const Text& op, const void* frame, TrackedCall* parent, size_t depth,
                     bool stacks);

  const void* last_lookup() const { return locator_.last_lookup(); }

  // Attributes the nodes built since the last event to `call`.
  void claim_nodes(TrackedCall& call);

  void announce_function(const at::RecordFunction& event, const TrackedCall& tracked);

  // Returns whether the node is the backward of a compiled region.
  bool begin_node(const at::RecordFunction& event, std::string_view name, size_t depth);
  bool end_node(const at::RecordFunction& event) {
    if (nodes_.empty() || nodes_.back().event != &event) return false;
    nodes_.pop_back();
    node_changed();
    return true;
  }
  const void* frame_of_node() const { return nodes_.back().frame; }
  size_t open_nodes() const { return nodes_.size(); }
  bool accumulates_gradient() const { return !nodes_.empty() && nodes_.back().accumulates; }

  // Only these two need the ThreadRecorder's lock, because a scope can end on any thread.
  ScopeStack& scopes() { return scopes_; }
  // It lacks the origin and the step, which depend on the recording. Valid until the next call.
  Context& context(const TrackedCall& tracked);

  void count_region(int change) { regions_ += change; }
  bool compiled() const {
    return regions_ > 0 || (!nodes_.empty() && nodes_.back().forward.compiled);
  }

  void thread_ended();

 private:
  struct RunningNode {
    const at::RecordFunction* event;
    size_t depth;
    const void* frame;
    Text name;
    uint64_t key = 0;
    ForwardCall forward{};  // Empty unless a recorded call built the node.
    bool accumulates = false;
    bool retains_graph = false;
  };

  void node_changed();
  TrackedCall locate_in_node(const Text& op, const void* frame, bool stacks);
  void remember_nodes(uint64_t first, uint64_t end, const CallOrigin* origin, const Text* op) const;

  Locator locator_;
  PlainVector<RunningNode> nodes_;
  uint64_t next_sequence_ = 0;
  int regions_ = 0;
  Context context_;  // What it says of the node is always current.
  ScopeStack scopes_;
};

}  // namespace torchtap::adapter
