#include "core/questions/nan/skipped_steps.h"

#include <algorithm>
#include <utility>

namespace torchtap::questions {
namespace {

// One or two bad batches can be the last of a run by chance.
constexpr uint64_t kStuckAfterSkips = 3;

}  // namespace

void SkippedSteps::see(const Call& call) {
  if (const uint64_t key = call.process_key(); process_ == nullptr || key != process_key_) {
    process_key_ = key;
    process_ = &processes_[key];
  }
  Process& process = *process_;
  if (call.phase() != Phase::kBackward) {
    // A forward pass begins. Merely taking a view of a weight builds an autograd node too.
    if ((call.nodes != 0 || call.origin().module) && !call.values.empty())
      process.has_gradients = false;
  } else if (!std::exchange(process.has_gradients, true)) {
    ++process.passes;
    process.current.reset();
  }
}

void SkippedSteps::add_to(size_t skip, uint32_t source) {
  skipped_[source] = {skip, Excuse::kAll};
  const NanLedger::Source& added = ledger_.sources()[source];
  // Another rank's overflow arrives through a collective.
  skips_[skip].overflowed |= added.overflowed() || added.cause == NanCause::kCollective;
}

void SkippedSteps::add_source(Taint taint) {
  Process& process = *process_;
  const uint32_t source = ledger_.source_number(taint);
  if (process.has_gradients && process.current) return add_to(*process.current, source);
  if (process.has_gradients || ledger_.source_of(taint).scales_loss)
    process.unseen.push_back(source);
}

// The sources of one backward pass merge in the gradients, so the program sees only some of them.
// All count as skipped.
void SkippedSteps::look_at(Taint taint, bool by_grad_scaler) {
  Process& process = *process_;
  const uint32_t source = ledger_.source_number(taint);
  const bool in_gradients = by_grad_scaler || ledger_.source_of(taint).did(HarmKind::kGradient) ||
                            std::ranges::binary_search(process.unseen, source);
  if (!in_gradients || (!process.has_gradients && !by_grad_scaler)) return;
  if (!process.current) {
    process.current = skips_.size();
    skips_.push_back({&process, process.passes, process.updates, process.skips++});
  }
  const size_t skip = *process.current;
  skips_[skip].by_grad_scaler |= by_grad_scaler;
  for (const uint32_t unseen : std::exchange(process.unseen, {})) add_to(skip, unseen);
  skipped_.try_emplace(source, Skipped{skip, Excuse::kGradients});
}

void SkippedSteps::update_weight() {
  Process& process = *process_;
  // A fused optimizer is called in a skipped step too, and is told to leave the weights alone.
  if (process.passes == 0 || (process.current && skips_[*process.current].by_grad_scaler)) return;
  ++process.updates;
  process.has_gradients = false;
  process.unseen.clear();
}

void SkippedSteps::poison_weight() {
  if (const std::optional<size_t> skip = process_->current) skips_[*skip].poisoned = true;
}

SkippedSteps::Standing SkippedSteps::standing_of(uint32_t source) const {
  const auto found = skipped_.find(source);
  if (found == skipped_.end() || ledger_.sources()[source].did(HarmKind::kParameter)) return {};
  const Skip& skip = skips_[found->second.skip];
  const Process& process = *skip.process;
  if (skip.poisoned) return {};
  const bool updates_later = process.updates > skip.updates;
  if (const uint64_t skips = process.skips - skip.skips;
      !skip.overflowed && !updates_later && skips >= kStuckAfterSkips) {
    return {Excuse::kNone, skips};
  }
  const bool goes_on = process.passes > skip.passes || updates_later;
  const bool trains = process.updates != 0;
  // A scale that is too high can skip all steps of a short run, or just the last.
  const bool excused = skip.overflowed
                           ? (trains || process.passes > 1) && (goes_on || !process.died)
                           : trains && goes_on;
  return {skip.by_grad_scaler || excused ? found->second.excuse : Excuse::kNone};
}

}  // namespace torchtap::questions
