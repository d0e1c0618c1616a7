// Whether the two runs end with the same parameters and buffers.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <unordered_map>

#include "core/questions/diff/comparer.h"
#include "core/questions/diff/suspects.h"

namespace torchtap::questions {

class FinalParameters {
 public:
  FinalParameters(const Comparer& comparer, Suspects& suspects)
      : comparer_(comparer), suspects_(suspects) {}

  // Whether they are the same parameter or buffer of a model, by name and shape.
  static bool are_counterparts(const DiffTensor& a, const DiffTensor& b);

  // `suspect` is the reason for any difference in the pair, or null if that is harmless.
  void see_pair(const DiffCall& a, const DiffCall& b, const SharedSuspect& suspect);
  // Returns whether the call writes a parameter.
  bool see_extra(size_t run, const DiffCall& call, const Moment& now, const SharedSuspect& suspect);

  struct Ending {
    std::optional<Finding> extra_write;
    bool alike = false;    // Extra calls have left one the same, as two kinds of optimizer can.
    bool updated = false;  // Both runs have written one after setup.
  };
  // Confirms the suspects of those that differ.
  Ending finish();

 private:
  struct ExtraWrite {
    Moment first;
    DiffTensor before;
    DiffTensor after;
  };
  struct State {
    SharedName name;
    RunCall last;                  // The last call that has shown it to differ.
    SharedSuspect suspect;         // Null unless it differs.
    uint64_t differing_count = 0;  // Of the elements that were compared then.
    std::array<std::optional<ExtraWrite>, 2> extra_writes;  // Since the last pair.
  };

  void see(const DiffTensor& a, const DiffTensor& b, const DiffCall& call,
           const SharedSuspect& suspect);
  void hold(State& state, const SharedSuspect& suspect, RunCall call);

  const Comparer& comparer_;
  Suspects& suspects_;
  std::deque<State> states_;
  std::array<std::unordered_map<uint64_t, State*>, 2> by_memory_;
  bool updated_ = false;
};

}  // namespace torchtap::questions
