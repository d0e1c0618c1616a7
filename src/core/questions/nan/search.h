// One pass follows each non-finite value along the data flow.
//
// A *taint* names a source and the path that its values have taken since (ledger.h), and a TaintMap
// keeps the taints of each region of memory. For each call that touches a non-finite value, the
// search
//
//   1. looks up the taints of the non-finite inputs, and makes a source for any that has none;
//   2. gives each non-finite result the taint of the input that best explains it, or a new source;
//   3. shows the call to the rules of harm (harms.h).
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/recent_map.h"
#include "core/questions/nan/harms.h"
#include "core/questions/nan/step_gaps.h"
#include "core/questions/nan/transfers.h"

namespace torchtap::questions {

class NanSearch {
 public:
  explicit NanSearch(bool trimmed) : gaps_(trimmed) {}
  NanSearch(const NanSearch&) = delete;
  NanSearch& operator=(const NanSearch&) = delete;

  // Values may pass through shared memory, which costs a table of their hashes.
  void expect_several_processes() { several_processes_ = true; }
  // Takes calls and events.
  void read(const Call& call);
  void died(uint64_t process) { rules_.died(process); }

  const NanLedger& ledger() const { return ledger_; }
  const Transfers& transfers() const { return transfers_; }
  const SkippedSteps& skips() const { return skips_; }

 private:
  struct ProcessState {
    // The last compiled region whose kernels are not in the trace, and the one before that.
    std::optional<CallMark> compiled_region;
    std::optional<CallMark> earlier_region;
    std::unordered_map<std::string, uint64_t> collectives;  // How often it has called each.
  };

  void examine(const Call& call);
  void follow(FollowedCall& at);
  Taints taints_of_input(const FollowedCall& at, const TensorValues& values);
  Taints from_outside(const FollowedCall& at, const TensorValues& values,
                      const CallMark* collective);
  template <typename Visit>
  void for_each_feeding(const FollowedCall& at, const TensorValues& result, const Visit& visit);
  const NonFiniteInput* likeliest_input(const FollowedCall& at, const TensorValues& result,
                                        Taint Taints::* kind);
  Taint own_source(const FollowedCall& at, const TensorValues& result, Taint mask);
  Taint pass_on_nan(const FollowedCall& at, Taint from, uint8_t flags);
  Taints taints_of_result(const FollowedCall& at, const TensorValues& result);
  void join_others(const FollowedCall& at, const TensorValues& result, Taint taint);
  CallMark first_run_of(const Call& call, const TensorValues& result);
  void store(const FollowedCall& at, const TensorValues& values, Taints taints);
  void store_pieces(const FollowedCall& at, const TensorValues& result, Taints whole);
  void exchange(const FollowedCall& at);

  bool several_processes_ = false;
  NanLedger ledger_;
  Transfers transfers_{ledger_};
  SkippedSteps skips_{ledger_};
  HarmRules rules_{ledger_, skips_};
  StepGaps gaps_;
  TaintMap tainted_{ledger_};
  StorageVersions<CallMark> unread_;    // Data that has entered torch unread, and through what.
  StorageVersions<CallMark> received_;  // The memory that collectives have written.
  RecentMap<bool> shared_;  // Storages that code outside torch, such as NumPy, can write.
  RecentMap<CallMark> first_runs_{size_t{1} << 14};
  RecentMap<std::pair<uint64_t, Taints>> by_hash_;  // The process that computed those values.
  std::unordered_map<uint64_t, ProcessState> processes_;

  // Of the call being followed.
  std::multimap<int64_t, size_t> by_list_item_;                  // Indices of non-finite inputs.
  std::array<std::optional<const NonFiniteInput*>, 2> choices_;  // For NaNs and for Infs.
  Taint own_source_ = 0;
  bool joined_ = false;
};

}  // namespace torchtap::questions
