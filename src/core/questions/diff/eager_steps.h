// Reads the eager run of compiled_match.h a step at a time.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/model/kernels.h"
#include "core/questions/diff/call_source.h"
#include "core/questions/diff/value_pool.h"

namespace torchtap::questions {

struct EagerStep {
  // The call that last made a result of that size in the operator's module, or else on its line.
  std::optional<CallKey> counterpart_of(const FusedOp& op, Phase phase, uint64_t count) const;
  // Whether the forward pass has that very operator there, and it has no inner values.
  bool also_computes(const FusedOp& op, Phase phase, uint64_t count) const;

  ValuePool values;   // All that calls read or write.
  ValuePool outputs;  // Losses, and what is read out or saved.
  std::unordered_set<uint64_t> output_sites;
  std::unordered_set<uint64_t> calls;  // See call_hash().
  std::unordered_map<uint64_t, CallKey> by_place;
  double rounding = 0;  // The relative error that its coarsest dtype leads one to expect.
};

// A hash of a call's operator, phase and arguments other than tensors.
inline uint64_t call_hash(const DiffCall& call) {
  return mix(call.op + static_cast<uint64_t>(call.phase), call.arguments);
}

// Whether the call hands on a value by which the program is judged.
inline bool shows_output(const DiffCall& call) {
  return call.is_programs_output() || (call.seeds_backward && call.phase == Phase::kBackward);
}

class EagerSteps {
 public:
  // If `as_one`, all steps count as step 0.
  EagerSteps(const ComparedRun& run, const Threads& threads, bool as_one, Progress& progress)
      : source_(run, threads, true, progress), as_one_(as_one) {}

  // Steps must be asked for in order, give or take one.
  const EagerStep& at(uint64_t step);

 private:
  void add(EagerStep& step) const;

  CallSource source_;
  bool as_one_;
  DiffCall next_;
  bool has_next_ = false;
  std::map<uint64_t, EagerStep> steps_;
};

}  // namespace torchtap::questions
