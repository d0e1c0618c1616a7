#include "analysis/listing.h"

#include <algorithm>
#include <utility>

namespace torchtap {
namespace {

// A larger tree is given in parts, its root with the last, to keep memory bounded.
constexpr size_t kLargestTree = 100'000;

}  // namespace

Listing::Listing(const std::string& path, Selection selection)
    : reader_(path), selection_(std::move(selection)), done_(selection_.start >= selection_.stop) {}

const Entry* Listing::next(size_t& budget) {
  while (!done_ && budget > 0) {
    --budget;
    const Call* call = selection_.level == Level::kAll ? next_in_tree_order() : reader_.next();
    if (call == nullptr) {
      done_ = true;
    } else if (call->at(selection_.level)) {
      const Entry& entry = numbering_.enter(*call);
      done_ = entry.index + 1 >= selection_.stop;
      if (entry.index >= selection_.start && matches(*call)) return &entry;
    }
  }
  return nullptr;
}

const Call* Listing::next_in_tree_order() {
  while (next_ready_ == ready_.size()) {
    const Call* call = reader_.next();
    if (call == nullptr) {
      // The roots of the trees that are left were lost to damage.
      if (trees_.empty()) return nullptr;
      release_tree(trees_.extract(trees_.begin()).mapped());
      continue;
    }
    const ProcessInfo& process = call->header().process;
    const std::tuple thread(process.token, process.pid, call->thread.number);
    if (call->depth == 0 && !trees_.contains(thread)) return call;
    std::vector<Call>& tree = trees_[thread];
    tree.push_back(*call);
    if (call->depth == 0 || tree.size() == kLargestTree) {
      release_tree(tree);
      trees_.erase(thread);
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
  return selection_.patterns.empty() || matches_.get(*call.arguments, [&] {
    return std::ranges::any_of(
        selection_.patterns, [&](const OpPattern& pattern) { return pattern.matches(call.op()); });
  });
}

}  // namespace torchtap
