#include "core/model/listing.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/op_match.h"
#include "base/text/strings.h"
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

// Globs are slow, and a few names come again and again.
NamedMemory::Wanted named_by(std::vector<std::string> patterns) {
  constexpr size_t kMaxKnownNames = size_t{1} << 16;
  return [patterns = std::move(patterns),
          known = std::unordered_map<std::string, bool>()](const TensorName& name) mutable {
    if (known.size() == kMaxKnownNames) known.clear();
    const auto [found, added] = known.try_emplace(name.name);
    if (added) {
      found->second = std::ranges::any_of(
          patterns, [&](const std::string& pattern) { return name_matches(pattern, name.name); });
    }
    return found->second;
  };
}

}  // namespace

std::string lacks_program_facts(std::string_view facts) {
  return concat({"the trace holds no ", facts,
                 ": it is from an older torchtap, or of a program without Python; record the "
                 "program again with `torchtap run`"});
}

Listing::Listing(const std::string& path, Selection selection)
    : Listing(std::vector{path}, std::move(selection)) {}

Listing::Listing(const std::vector<std::string>& paths, Selection selection)
    : reader_(paths), selection_(std::move(selection)), done_(selection_.start >= selection_.stop) {
  const bool by_name = !selection_.tensors.empty();
  if ((by_name || selection_.events) && !reader_.processes().empty() &&
      !reader_.any_recorded(kRecordedProgram)) {
    throw TraceError(lacks_program_facts(by_name ? "names of tensors" : "events"));
  }
  if (selection_.events) reader_.include_events();
  if (by_name) selected_tensors_.emplace(named_by(selection_.tensors));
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
    const Cost cost = costs_ && counted && !call->is_event() ? costs_->charge(*call) : Cost();
    if (counted && call->at(selection_.level)) {
      Entry& entry = numbering_.enter(*call);
      entry.cost = cost;
      autograd_.note_index(entry);
      autograd_.link(entry);
      done_ = entry.index + 1 >= selection_.stop;
      if (entry.index < selection_.start || selection_.limit == 0 || selection_.only_events ||
          !matches(*call)) {
        if (on_rejected_) on_rejected_(entry);
        continue;
      }
      --selection_.limit;
      return &entry;
    } else if (counted && call->is_event() && added_ == nullptr) {
      Entry& entry = numbering_.peek(*call);
      entry.cost = {};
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
  for (; call != nullptr && memory_watcher_; call = reader_.next()) {
    memory_watcher_(*call);
    if (!call->is_event() || (selection_.events && call->event())) break;
  }
  if (call == nullptr) return nullptr;
  if (watcher_) watcher_(*call);
  if (names_) names_->see(*call);
  if (selected_tensors_) selected_tensors_->see(*call);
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
  const bool op_fits = selection_.patterns.empty() || matches_.get(*call.arguments, [&] {
    return std::ranges::any_of(selection_.patterns, [&](const std::string& pattern) {
      return op_matches(pattern, call.op().name, call.op().overload);
    });
  });
  return op_fits && (!selected_tensors_ || selected_tensors_->is_touched_by(call));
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
