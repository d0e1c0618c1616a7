// What counts as harm. The search shows each call to these rules, and they note harm in the ledger.
//
// Some harm lies in finite values that were computed from non-finite ones, so those are followed
// too: an index that a NaN decided, the answer of `isnan`, a zero from dividing by an overflow.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/recent_map.h"
#include "core/model/named_memory.h"
#include "core/model/storage_versions.h"
#include "core/questions/nan/followed_call.h"
#include "core/questions/nan/skipped_steps.h"

namespace torchtap::questions {

class HarmRules {
 public:
  HarmRules(NanLedger& ledger, SkippedSteps& skips) : ledger_(ledger), skips_(skips) {}

  // Takes each call first. Returns whether the rules need to see more of it even if it is finite.
  bool see(const Call& call, uint64_t salt);

  // These follow in this order, for a call that matters.
  void read(const FollowedCall& at, const NonFiniteInput& input);
  void produce(const FollowedCall& at, const TensorValues& result, Taint taint);
  void end(const FollowedCall& at);

  // The process has ended with an exception.
  void died(uint64_t process);

 private:
  struct Derived {
    enum class Kind : uint8_t { kTest, kDecision, kLostQuotient };

    Kind kind{};
    Taint taint = 0;
    Harm harm;         // What to report if it comes to matter.
    double share = 0;  // Of a decision: how much of the deciding input was non-finite.
    double lost = 0;   // See lost_quotient().
  };
  // Harm to state that a finite value can still replace, as in `buffer.div_(n).nan_to_num_()`.
  struct Provisional {
    size_t event;
    Region region;
    uint64_t step;
  };

  void harm(const FollowedCall& at, Taint taint, HarmKind kind, const TensorValues& values,
            bool certain = true);
  bool is_accidental(const NonFiniteInput& input) const;
  SharedName name_of(const FollowedCall& at, const TensorValues& values);
  void leave(const FollowedCall& at, const NonFiniteInput& input);
  void raise(const FollowedCall& at, const NonFiniteInput& input);
  void keep_in_state(const FollowedCall& at, const TensorValues& values, Taint taint,
                     const TensorName& name);
  void note_provisional(const FollowedCall& at, const TensorValues& values,
                        std::optional<size_t> event);
  void replace_state(const FollowedCall& at, const TensorValues& result);
  bool is_test(const FollowedCall& at) const;
  bool decides(const FollowedCall& at, const NonFiniteInput& input,
               const TensorValues& result) const;
  void decide(const FollowedCall& at, const NonFiniteInput& input);
  void saturate(const FollowedCall& at, const NonFiniteInput& input);
  void lose(const FollowedCall& at, const TensorValues& result, const Derived& quotient);
  void follow_derived(const FollowedCall& at);
  bool drops(const FollowedCall& at, const TensorValues& input, const Derived& decision) const;
  void follow_decision(const FollowedCall& at, const Derived& decision);
  void derive(const FollowedCall& at, const Derived& derived);

  NanLedger& ledger_;
  SkippedSteps& skips_;
  NamedMemory names_;
  RecentMap<bool> parameters_;  // Storages, including those of parameters without a name.
  // The non-finite result of the call that built each autograd node.
  RecentMap<std::pair<CallKey, Taint>> by_node_{size_t{1} << 16};
  StorageVersions<Derived> derived_{size_t{1} << 16};
  std::vector<std::pair<Memory, Derived>> new_derived_;    // Of the current call.
  std::unordered_map<uint64_t, Provisional> provisional_;  // By storage.
  // By process: its latest call, if that handed Python a non-finite value or a test of one.
  std::unordered_map<uint64_t, std::pair<Taint, Harm>> last_look_;
};

}  // namespace torchtap::questions
