// What a rule is, and the model of the run that all rules share. Each file of rules/ is one rule.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/output/text.h"
#include "core/questions/check/lineage.h"
#include "core/questions/check/saved_tensors.h"
#include "core/questions/check/training.h"
#include "core/questions/check/verdict.h"
#include "core/questions/memory/memory.h"
#include "core/reader/reader.h"

namespace torchtap::questions::check {

// One that an exception has ended.
struct FailedProcess {
  uint64_t key;
  int64_t rank;
  const ProcessException& exception;
};

struct CheckedRun {
  explicit CheckedRun(const std::string& from);

  // Null unless an exception has ended that process.
  const FailedProcess* failure_of(uint64_t process) const;

  // The process that an exception has ended, if it was the one that this call raised. That is
  // the call's own process, or the one that a DataLoader worker has passed it to.
  const FailedProcess* ended_by(const Call& call) const;

  // Whether steps are missing from the trace, in which anything may have happened.
  bool has_gaps() const { return reader.trimmed() || !reader.windows().empty(); }

  // A rule that wants the findings of `torchtap memory` says so before the pass, and asks after it.
  void follow_memory();
  void show_memory(const Call& call) {
    if (memory_pass_) memory_pass_->see(call);
  }
  memory::MemoryFindings& memory_findings();

  std::string path;
  Reader reader;
  std::vector<FailedProcess> failed;
  size_t processes_with_rank = 0;
  Training training;
  Lineage lineage;
  SavedTensors saved;

 private:
  memory::MemoryFindings memory_;
  std::optional<memory::FirstPass> memory_pass_;
};

// A rule sees each call once, in the order in which the calls ended.
class Rule {
 public:
  explicit Rule(CheckedRun& run) : run_(run) {}
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;

  // Every call and event, of any level and thread.
  virtual void see_any(const Call& /*call*/) {}
  // A call of level `op` that the program has made, rather than the compiler or a process group.
  virtual void see(const CheckedCall& /*at*/) {}
  // A call above that level, if it has raised or is of a kind that check.cpp lists.
  virtual void see_composite(const CheckedCall& /*at*/) {}
  virtual void see_event(const CheckedCall& /*at*/) {}
  virtual void finish() {}

  Verdict& verdict() { return verdict_; }

 protected:
  CheckedRun& run() { return run_; }

 private:
  CheckedRun& run_;
  Verdict verdict_;
};

struct RuleInfo {
  std::string_view name;
  std::unique_ptr<Rule> (*make)(CheckedRun&);
  uint64_t needs;  // The kRecorded flags.
  // Whether it looks at single operators, which it cannot do inside compiled code.
  bool needs_operators;
  std::string_view fix;
};

// The error with which DistributedDataParallel ends when a parameter has had no gradient.
inline bool lacks_gradients(const ProcessException& exception) {
  return has_part(exception.message, "Expected to have finished reduction");
}

template <typename Kind>
std::unique_ptr<Rule> make_rule(CheckedRun& run) {
  return std::make_unique<Kind>(run);
}

extern const RuleInfo kInplaceModification, kBadIndex, kRaisedRule, kCollectiveMismatch, kNanRule,
    kSavedTensorOverwritten, kRecomputeMismatch, kGraphCut, kParameterNotUpdated, kStaleGradient,
    kClipBeforeUnscale, kDoubleActivation, kLossBroadcast, kReplicaDrift, kUpdateLost, kLossyCast,
    kWrongMode, kRepeatedRandom, kNondeterministic, kOutOfMemory, kMemoryGrowth;

}  // namespace torchtap::questions::check
