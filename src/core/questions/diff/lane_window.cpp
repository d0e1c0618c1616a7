#include "core/questions/diff/lane_window.h"

#include <algorithm>
#include <utility>

namespace torchtap::questions {
namespace {

// How far to look for a counterpart. A longer stretch of extra calls counts as a difference.
constexpr size_t kWindowCalls = size_t{1} << 17;

}  // namespace

LaneWindow::LaneWindow(const ComparedRun& run, const Threads& lane,
                       const std::unordered_set<uint64_t>& pooled_sites, Progress& progress)
    : source_(run, lane, true, progress), pooled_sites_(pooled_sites) {
  for (const ThreadSurvey* thread : lane) {
    for (const auto& [site, use] : thread->sites)
      calls_ += pooled_sites.contains(site) ? 0 : use.calls;
  }
}

const DiffCall* LaneWindow::at(size_t distance) {
  if (distance >= std::min<uint64_t>(kWindowCalls, remaining())) return nullptr;
  while (slots_.size() <= distance) {
    if (spare_.empty()) spare_.emplace_back();
    if (!source_.next(spare_.back().call)) return nullptr;
    if (!pooled_sites_.empty() && pooled_sites_.contains(spare_.back().call.site())) continue;
    slots_.push_back(std::move(spare_.back()));
    spare_.pop_back();
  }
  return &slots_[distance].call;
}

void LaneWindow::pop() {
  Slot& slot = slots_.front();
  for (size_t likeness = 0; indexed_ > 0 && likeness < chains_.size(); ++likeness) {
    const auto chain = chains_[likeness].find(slot.call.keys[likeness]);
    if (chain->second.last == popped_) {
      chains_[likeness].erase(chain);
    } else {
      chain->second.first = slot.next[likeness];
    }
  }
  if (indexed_ > 0) --indexed_;
  ++popped_;
  spare_.push_back(std::move(slot));
  slots_.pop_front();
}

bool LaneWindow::index_one_more() {
  const DiffCall* call = at(indexed_);
  // A counterpart lies in this step of the program, or the next few.
  if (call == nullptr || call->step > slots_.front().call.step + 2) return false;
  const uint64_t number = popped_ + indexed_++;
  for (size_t likeness = 0; likeness < chains_.size(); ++likeness) {
    const auto [chain, added] =
        chains_[likeness].try_emplace(call->keys[likeness], Chain{number, number});
    if (!added) slots_[std::exchange(chain->second.last, number) - popped_].next[likeness] = number;
  }
  return true;
}

std::optional<size_t> LaneWindow::find(const DiffCall& wanted, DiffCall::Likeness likeness) {
  const uint64_t key = wanted.keys[likeness];
  if (const auto chain = chains_[likeness].find(key); chain != chains_[likeness].end()) {
    return chain->second.first - popped_;
  }
  while (index_one_more()) {
    if (slots_[indexed_ - 1].call.keys[likeness] == key) return indexed_ - 1;
  }
  return std::nullopt;
}

}  // namespace torchtap::questions
