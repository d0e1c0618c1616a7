#include "core/model/listing.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace torchtap::model {
namespace {

// A larger tree is given in parts, its root with the last, to keep memory bounded.
constexpr size_t kLargestTree = 100'000;
constexpr uint64_t kMostNodesOfCall = 4096;
constexpr size_t kMostWaitingInOp = 256;

// Whether a tensor that `call` has newly made is among `tensors`.
bool shares_result(const Call& call, const std::vector<TensorRef>& tensors) {
  return std::ranges::any_of(call.outputs, [&](const TensorRef& result) {
    return std::ranges::count(tensors, result.id, &TensorRef::id) != 0 &&
           std::ranges::count(call.inputs, result.id, &TensorRef::id) == 0;
  });
}

}  // namespace

Listing::Listing(const std::string& path, Selection selection)
    : Listing(std::vector{path}, std::move(selection)) {}

Listing::Listing(const std::vector<std::string>& paths, Selection selection)
    : reader_(paths),
      selection_(std::move(selection)),
      done_(selection_.start >= selection_.stop) {}

const Entry* Listing::next(size_t& budget) {
  while (!done_ && budget > 0) {
    --budget;
    const Call* call =
        selection_.level == Level::kAll ? next_in_tree_order() : next_in_flow_order();
    if (call == nullptr) {
      done_ = true;
      break;
    }
    const bool counted = selection_.compiling || !call->compiling();
    const Cost cost = costs_ && counted ? costs_->charge(*call) : Cost();
    if (counted && call->at(selection_.level)) {
      Entry& entry = numbering_.enter(*call);
      entry.cost = cost;
      link(entry, true);
      done_ = entry.index + 1 >= selection_.stop;
      if (entry.index < selection_.start || selection_.limit == 0 || !matches(*call)) continue;
      --selection_.limit;
      return &entry;
    } else if (added_ != nullptr && added_->contains(call->key)) {
      Entry& entry = numbering_.peek(*call);
      link(entry, false);
      return &entry;
    }
  }
  return nullptr;
}

Listing::Builder& Listing::builder_of(const Call& call, uint64_t node) {
  return builders_[node + mix(node >> 40, call.process_key())];
}

// Nested calls end first, and so claim their nodes before the call around them.
const Call* Listing::read() {
  const Call* call = reader_.next();
  if (call != nullptr && watcher_) watcher_(*call);
  for (uint64_t count = 0; call != nullptr && count < std::min(call->nodes, kMostNodesOfCall);
       ++count) {
    const uint64_t node = call->first_node + count;
    Builder& builder = builder_of(*call, node);
    if (builder.node != node + call->process_key())
      builder = {node + call->process_key(), call->id, {}};
  }
  return call;
}

void Listing::link(Entry& entry, bool listed) {
  const Call& call = *entry.call;
  for (uint64_t count = 0; listed && count < std::min(call.nodes, kMostNodesOfCall); ++count) {
    Builder& builder = builder_of(call, call.first_node + count);
    if (builder.id == call.id) builder.index = entry.index;
  }
  entry.forward_id = entry.forward_index = std::nullopt;
  if (call.context.node == 0) return;
  if (const Builder& builder = builder_of(call, call.context.node);
      builder.node == call.context.node + call.process_key()) {
    entry.forward_id = builder.id;
    entry.forward_index = builder.index;
  }
}

// Autograd can use a result before the call ends, to save it, and works out a tangent after the
// kernel has run. The calls that do so, though nested, go after it.
const Call* Listing::next_in_flow_order() {
  while (next_ready_ == ready_.size()) {
    const Call* call = read();
    if (call == nullptr) {
      if (waiting_.empty()) return nullptr;
      ready_ = std::move(waiting_.extract(waiting_.begin()).mapped());
      next_ready_ = 0;
      continue;
    }
    const bool waits = call->within_op && selection_.level == Level::kOp;
    if (call->inner() || (!waits && !waiting_.contains(call->key.stream))) return call;

    std::vector<Call>& calls = waiting_[call->key.stream];
    auto place = std::ranges::find_if(calls.rbegin(), calls.rend(), [call](const Call& earlier) {
                   return earlier.id < call->id;
                 }).base();
    while (place != calls.end() && !shares_result(*call, place->inputs) &&
           place->op().name != "aten::_fw_primal") {
      // Then a nested call made the result.
      place = shares_result(*call, place->outputs) ? calls.end() : place + 1;
    }
    calls.insert(place, *call);
    if (waits && calls.size() < kMostWaitingInOp) continue;
    ready_ = std::move(waiting_.extract(call->key.stream).mapped());
    next_ready_ = 0;
  }
  return &ready_[next_ready_++];
}

const Call* Listing::next_in_tree_order() {
  while (next_ready_ == ready_.size()) {
    const Call* call = read();
    if (call == nullptr) {
      // The roots of the trees that are left were lost to damage.
      if (waiting_.empty()) return nullptr;
      release_tree(waiting_.extract(waiting_.begin()).mapped());
      continue;
    }
    if (call->depth == 0 && !waiting_.contains(call->key.stream)) return call;
    std::vector<Call>& tree = waiting_[call->key.stream];
    tree.push_back(*call);
    if (call->depth == 0 || tree.size() == kLargestTree) {
      release_tree(tree);
      waiting_.erase(call->key.stream);
    }
  }
  return &ready_[next_ready_++];
}

void Listing::release_tree(std::vector<Call>& tree) {
  ready_ = std::move(tree);
  next_ready_ = 0;
  std::ranges::sort(ready_, {}, &Call::id);
}

bool Listing::matches(const Call& call) {
  const OriginFilter& filter = selection_.origin;
  if (!filter.matches_context(call) || !origin_matches_.get(call.origin().serial + 1, [&] {
        return filter.matches(call.origin());
      })) {
    return false;
  }
  return selection_.patterns.empty() || matches_.get(*call.arguments, [&] {
    return std::ranges::any_of(
        selection_.patterns, [&](const OpPattern& pattern) { return pattern.matches(call.op()); });
  });
}

std::map<CallKey, KeptEntry> fetch_calls(const std::string& path, const std::set<CallKey>& keys,
                                         Progress& progress) {
  std::map<CallKey, KeptEntry> found;
  if (keys.empty()) return found;
  Listing listing(path, {});
  listing.add_calls(keys);
  listing.visit(progress, [&](const Entry& entry) {
    if (keys.contains(entry.call->key)) found.try_emplace(entry.call->key, entry);
    return found.size() < keys.size();
  });
  return found;
}

uint64_t start_of_tail(const std::vector<std::string>& paths, const Selection& selection,
                       size_t count, Progress& progress) {
  if (count == 0) return selection.stop;
  std::deque<uint64_t> indices;
  Listing(paths, selection).visit(progress, [&](const Entry& entry) {
    if (indices.size() == count) indices.pop_front();
    indices.push_back(entry.index);
    return true;
  });
  return indices.empty() ? selection.start : indices.front();
}

}  // namespace torchtap::model
