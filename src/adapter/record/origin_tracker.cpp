#include "adapter/record/origin_tracker.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>

#include "adapter/compat/torch_internals.h"
#include "adapter/record/memory_log.h"
#include "base/words.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

using RecordedNodes = NodeOrigins<size_t{1} << 17>;
// Up to this many nodes built outside any call, as by a custom function in C++, get the origin of
// the next call.
constexpr uint64_t kMaxStrayNodes = 4;

// The origin of the latest backward(), for autograd's worker threads, which have no Python frames.
constinit std::atomic<const CallOrigin*> latest_backward = nullptr;

}  // namespace

void ScopeStack::push(const at::RecordFunction& event) {
  if (size_ == scopes_.size()) scopes_.emplace_back();
  Scope& scope = scopes_[size_];
  scope.name = name_of(event);
  scope.event = &event;
  names_.reserve(scopes_.size());
  ++size_;
  changed();
}

bool ScopeStack::remove(const at::RecordFunction& event) {
  const auto open = std::span(scopes_).first(size_);
  const auto found = std::ranges::find(open, &event, &Scope::event);
  if (found == open.end()) return false;
  const auto is_step = [](const Scope& scope) {
    return is_torch_name("python.step_range", scope.name);
  };
  const bool was_step = is_step(*found);
  std::rotate(found, found + 1, open.end());
  --size_;
  changed();
  // One optimizer may wrap another.
  return was_step && std::ranges::none_of(open.first(size_), is_step);
}

void ScopeStack::clear() {
  size_ = 0;
  changed();
}

void ScopeStack::changed() {
  names_.clear();
  key_ = 0;
  in_optimizer_ = false;
  for (const Scope& scope : std::span(scopes_).first(size_)) {
    in_optimizer_ |= is_torch_name("python.step_range", scope.name) ||
                     is_torch_name("python.zero_grad_range", scope.name);
    if (names_.size() == kMaxScopes) continue;
    key_ = mix(key_, names_.emplace_back(Text::of(scope.name)).key) | 1;
  }
}

TrackedCall OriginTracker::locate(const Text& op, const void* frame, TrackedCall* parent,
                                  size_t depth, bool stacks) {
  const bool node_is_nearer = !nodes_.empty() && nodes_.back().depth == depth;
  if (parent != nullptr && parent->origin != nullptr && !node_is_nearer) {
    claim_nodes(*parent);
    TrackedCall tracked{parent->origin, frame, &op, parent->in_node, parent->recomputed};
    // A Python mode passes a call on by calling the same operator again, which keeps its origin.
    if (frame != parent->frame && !tracked.in_node && !tracked.origin->compiling &&
        op.key != parent->op->key) {
      tracked.origin = locator_.locate(
          frame, {op, stacks, OriginQuery::Within::kCall, parent->frame, tracked.origin});
    }
    return tracked;
  }

  TrackedCall tracked;
  if (node_is_nearer) {
    tracked = locate_in_node(op, frame, stacks);
  } else {
    tracked = {locator_.locate(frame, {op, stacks}), frame, &op};
    if (tracked.origin->starts_backward)
      latest_backward.store(tracked.origin, std::memory_order_relaxed);
  }
  if (const uint64_t now = at::sequence_number::peek(); now > next_sequence_) [[unlikely]] {
    if (now - next_sequence_ <= kMaxStrayNodes)
      remember_nodes(next_sequence_, now, tracked.origin, nullptr);
    next_sequence_ = now;
  }
  return tracked;
}

TrackedCall OriginTracker::locate_in_node(const Text& op, const void* frame, bool stacks) {
  const RunningNode& node = nodes_.back();
  const CallOrigin* base = node.forward.origin;
  if (base == nullptr && node.frame == nullptr)
    base = latest_backward.load(std::memory_order_relaxed);
  if (base == nullptr) base = locator_.locate(node.frame, {op, stacks});
  TrackedCall tracked{base, frame, &op, true};
  if (frame != node.frame) {
    tracked.origin =
        locator_.locate(frame, {op, stacks, OriginQuery::Within::kNode, node.frame, base});
    tracked.recomputed = tracked.origin != base && tracked.origin->recomputed;
    tracked.in_node = !tracked.recomputed;
  }
  return tracked;
}

void OriginTracker::claim_nodes(TrackedCall& call) {
  const uint64_t now = at::sequence_number::peek();
  if (now <= next_sequence_) return;
  remember_nodes(next_sequence_, now, call.origin, call.op);
  const uint64_t thread = at::RecordFunction::currentThreadId();
  if (call.nodes == 0) call.first_node = node_key(thread, next_sequence_);
  call.nodes = node_key(thread, now) - call.first_node;
  next_sequence_ = now;
}

void OriginTracker::announce_function(const at::RecordFunction& event, const TrackedCall& tracked) {
  const auto sequence = static_cast<uint64_t>(event.seqNr());
  next_sequence_ = sequence + 1;
  remember_nodes(sequence, next_sequence_, tracked.origin, tracked.op);
}

[[gnu::noinline]] void OriginTracker::remember_nodes(uint64_t first, uint64_t end,
                                                     const CallOrigin* origin,
                                                     const Text* op) const {
  const uint64_t thread = at::RecordFunction::currentThreadId();
  const ForwardCall call{origin, op, compiled()};
  first = end - std::min(end - first, RecordedNodes::kCapacity);
  for (uint64_t sequence = first; sequence < end; ++sequence) {
    RecordedNodes::remember(node_key(thread, sequence), call);
  }
}

bool OriginTracker::begin_node(const at::RecordFunction& event, std::string_view name,
                               size_t depth) {
  RunningNode node{&event, depth, Locator::top_frame(), Text::of(name)};
  node.accumulates = is_torch_name("autograd.accumulate_node", name);
  node.retains_graph = MemoryLog::is_on() && torch::autograd::get_current_graph_task_keep_graph();
  if (!node.accumulates) node.key = running_node();
  if (node.key != 0) node.forward = RecordedNodes::find(node.key);
  nodes_.push_back(node);
  node_changed();
  return node.forward.compiled && is_torch_name("compile.backward_node", name);
}

void OriginTracker::node_changed() {
  const RunningNode* node = nodes_.empty() ? nullptr : &nodes_.back();
  context_.node_name = node != nullptr ? node->name : Text{};
  context_.node = node != nullptr ? node->key : 0;
  context_.forward_op = node != nullptr && node->forward.op != nullptr ? *node->forward.op : Text{};
}

Context& OriginTracker::context(const TrackedCall& tracked) {
  const CallOrigin& origin = *tracked.origin;
  Context& context = context_;
  context.scopes = scopes_.names();
  context.scopes_key = scopes_.key();
  Phase phase = Phase::kForward;
  if (!nodes_.empty() || origin.starts_backward) {
    phase = Phase::kBackward;
  } else if (scopes_.in_optimizer() && !origin.in_closure && origin.record.module.key == 0) {
    phase = Phase::kOptimizer;
  }
  context.flags =
      static_cast<uint64_t>(phase) | (compiled() ? kContextCompiled : 0) |
      (origin.compiling ? kContextCompiling : 0) | (tracked.recomputed ? kContextRecomputed : 0) |
      (c10::GradMode::is_enabled() ? kContextGradEnabled : 0) | (tracked.in_node ? 0 : origin.mode);
  if (!nodes_.empty() && nodes_.back().retains_graph) context.flags |= kContextRetainsGraph;
  return context;
}

void OriginTracker::thread_ended() {
  scopes_.clear();
  nodes_.clear();
  node_changed();
  next_sequence_ = 0;
  regions_ = 0;
}

}  // namespace torchtap::adapter
