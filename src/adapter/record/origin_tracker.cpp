#include "adapter/record/origin_tracker.h"

#include <ATen/SequenceNumber.h>

#include <algorithm>
#include <atomic>

#include "adapter/compat/torch_internals.h"
#include "base/words.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

using RecordedNodes = NodeOrigins<size_t{1} << 17>;
// Nodes built outside any call, as by a function written in C++, go to the next call.
constexpr uint64_t kMostStrayNodes = 4;

// For the threads of autograd, which have no Python frames.
constinit std::atomic<const Place*> latest_backward = nullptr;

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

Whereabouts OriginTracker::locate(const Text& op, const void* frame, Whereabouts* parent,
                                  size_t depth, bool stacks) {
  const bool node_is_nearer = !nodes_.empty() && nodes_.back().depth == depth;
  if (parent != nullptr && parent->place != nullptr && !node_is_nearer) {
    claim_nodes(*parent);
    Whereabouts at{parent->place, frame, &op, parent->in_node, parent->recomputed};
    // A mode that passes a call on makes the same call again.
    if (frame != parent->frame && !at.in_node && !at.place->compiling &&
        op.key != parent->op->key) {
      at.place =
          locator_.locate(frame, {op, stacks, Question::Within::kCall, parent->frame, at.place});
    }
    return at;
  }

  Whereabouts at;
  if (node_is_nearer) {
    at = locate_in_node(op, frame, stacks);
  } else {
    at = {locator_.locate(frame, {op, stacks}), frame, &op};
    if (at.place->starts_backward) latest_backward.store(at.place, std::memory_order_relaxed);
  }
  if (const uint64_t now = at::sequence_number::peek(); now > next_sequence_) [[unlikely]] {
    if (now - next_sequence_ <= kMostStrayNodes)
      remember_nodes(next_sequence_, now, at.place, nullptr);
    next_sequence_ = now;
  }
  return at;
}

Whereabouts OriginTracker::locate_in_node(const Text& op, const void* frame, bool stacks) {
  const RunningNode& node = nodes_.back();
  const Place* base = node.forward.place;
  if (base == nullptr && node.frame == nullptr)
    base = latest_backward.load(std::memory_order_relaxed);
  if (base == nullptr) base = locator_.locate(node.frame, {op, stacks});
  Whereabouts at{base, frame, &op, true};
  if (frame != node.frame) {
    at.place = locator_.locate(frame, {op, stacks, Question::Within::kNode, node.frame, base});
    at.recomputed = at.place != base && at.place->recomputed;
    at.in_node = !at.recomputed;
  }
  return at;
}

void OriginTracker::claim_nodes(Whereabouts& call) {
  const uint64_t now = at::sequence_number::peek();
  if (now <= next_sequence_) return;
  remember_nodes(next_sequence_, now, call.place, call.op);
  const uint64_t thread = at::RecordFunction::currentThreadId();
  if (call.nodes == 0) call.first_node = node_key(thread, next_sequence_);
  call.nodes = node_key(thread, now) - call.first_node;
  next_sequence_ = now;
}

void OriginTracker::announce_function(const at::RecordFunction& event, const Whereabouts& at) {
  const auto sequence = static_cast<uint64_t>(event.seqNr());
  next_sequence_ = sequence + 1;
  remember_nodes(sequence, next_sequence_, at.place, at.op);
}

void OriginTracker::remember_nodes(uint64_t first, uint64_t end, const Place* place,
                                   const Text* op) const {
  const uint64_t thread = at::RecordFunction::currentThreadId();
  const ForwardCall call{place, op, compiled()};
  first = end - std::min(end - first, RecordedNodes::kCapacity);
  for (uint64_t sequence = first; sequence < end; ++sequence) {
    RecordedNodes::remember(node_key(thread, sequence), call);
  }
}

bool OriginTracker::begin_node(const at::RecordFunction& event, std::string_view name,
                               size_t depth) {
  RunningNode node{&event, depth, Locator::top_frame(), Text::of(name)};
  node.accumulates = is_torch_name("autograd.accumulate_node", name);
  if (!node.accumulates) node.key = running_node();
  if (node.key != 0) node.forward = RecordedNodes::find(node.key);
  nodes_.push_back(node);
  return node.forward.compiled && is_torch_name("compile.backward_node", name);
}

Context OriginTracker::context(const Whereabouts& at) const {
  const Place& place = *at.place;
  Context context;
  context.scopes = scopes_.names();
  context.scopes_key = scopes_.key();
  Phase phase = Phase::kForward;
  if (!nodes_.empty()) {
    const RunningNode& node = nodes_.back();
    phase = Phase::kBackward;
    context.node_name = node.name;
    context.node = node.key;
    if (node.forward.op != nullptr) context.forward_op = *node.forward.op;
  } else if (place.starts_backward) {
    phase = Phase::kBackward;
  } else if (scopes_.in_optimizer() && !place.in_closure && place.site.module.key == 0) {
    phase = Phase::kOptimizer;
  }
  context.flags = static_cast<uint64_t>(phase) | (compiled() ? kContextCompiled : 0) |
                  (place.compiling ? kContextCompiling : 0) |
                  (at.recomputed ? kContextRecomputed : 0);
  return context;
}

void OriginTracker::thread_ended() {
  scopes_.clear();
  nodes_.clear();
  next_sequence_ = 0;
  regions_ = 0;
}

}  // namespace torchtap::adapter
