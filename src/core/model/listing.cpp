#include "core/model/listing.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/op_match.h"
#include "core/model/semantics.h"

namespace torchtap::model {
namespace {

// A larger tree is listed in parts, its root with the last part, to keep memory bounded.
constexpr size_t kMaxTreeCalls = 100'000;
constexpr size_t kMaxWaitingInOp = 256;

// Where `call` goes among the calls that are held back, some of which are nested in it.
//
// It normally goes last. But autograd can use a result before the call ends, to save it, and it
// computes a forward-mode tangent after the kernel. Those nested calls must come after `call`.
std::vector<Call>::iterator position_in_flow(const Call& call, std::vector<Call>& waiting) {
  auto nested = std::ranges::find_if(waiting.rbegin(), waiting.rend(), [&](const Call& earlier) {
                  return earlier.id < call.id;
                }).base();
  if (nested == waiting.end()) return nested;
  std::set<uint64_t> new_results;
  for (const TensorRef& result : call.outputs) new_results.insert(result.id);
  for (const TensorRef& argument : call.inputs) new_results.erase(argument.id);
  const auto is_new_result = [&](const TensorRef& ref) { return new_results.contains(ref.id); };
  for (; nested != waiting.end(); ++nested) {
    if (std::ranges::any_of(nested->inputs, is_new_result) || is(*nested, Trait::kUnpacksDual))
      break;
    // The nested call made the result, so `call` only passes it on.
    if (std::ranges::any_of(nested->outputs, is_new_result)) return waiting.end();
  }
  return nested;
}

}  // namespace

Listing::Listing(const std::string& path, Selection selection)
    : Listing(std::vector{path}, std::move(selection)) {}

Listing::Listing(const std::vector<std::string>& paths, Selection selection)
    : reader_(paths), selection_(std::move(selection)), done_(selection_.start >= selection_.stop) {
  if (selection_.events) reader_.include_events();
}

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
      autograd_.note_index(entry);
      autograd_.link(entry);
      done_ = entry.index + 1 >= selection_.stop;
      if (entry.index < selection_.start || selection_.limit == 0 || !matches(*call)) {
        if (on_rejected_) on_rejected_(entry);
        continue;
      }
      --selection_.limit;
      return &entry;
    } else if (counted && call->is_event() && added_ == nullptr) {
      Entry& entry = numbering_.peek(*call);
      autograd_.link(entry);
      if (entry.index >= selection_.start && matches(*call)) return &entry;
    } else if (added_ != nullptr && added_->contains(call->key)) {
      Entry& entry = numbering_.peek(*call);
      autograd_.link(entry);
      return &entry;
    }
  }
  return nullptr;
}

const Call* Listing::read() {
  const Call* call = reader_.next();
  if (call == nullptr) return nullptr;
  if (watcher_) watcher_(*call);
  autograd_.claim_nodes(*call);
  return call;
}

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
    calls.insert(position_in_flow(*call, calls), *call);
    if (waits && calls.size() < kMaxWaitingInOp) continue;
    ready_ = std::move(waiting_.extract(call->key.stream).mapped());
    next_ready_ = 0;
  }
  return &ready_[next_ready_++];
}

const Call* Listing::next_in_tree_order() {
  while (next_ready_ == ready_.size()) {
    const Call* call = read();
    if (call == nullptr) {
      // Any tree that is left has lost its root to damage.
      if (waiting_.empty()) return nullptr;
      release_tree(waiting_.extract(waiting_.begin()).mapped());
      continue;
    }
    if (call->depth == 0 && !waiting_.contains(call->key.stream)) return call;
    std::vector<Call>& tree = waiting_[call->key.stream];
    tree.push_back(*call);
    if (call->depth == 0 || tree.size() == kMaxTreeCalls) {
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
    return std::ranges::any_of(selection_.patterns, [&](const std::string& pattern) {
      return op_matches(pattern, call.op().name, call.op().overload);
    });
  });
}

uint64_t count_calls(Reader& reader, Progress& progress) {
  uint64_t count = 0;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    count += call->at(Level::kOp) && !call->compiling() ? 1 : 0;
  }
  return count;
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
