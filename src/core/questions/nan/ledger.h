// The history of all non-finite values of a run, and the verdict that follows from it.
//
// Each *hop* is a call that non-finite values went through, and points to the hop before it, back
// to their source. Harm is only noted while the trace is read, and judged at the end, because later
// calls can change its meaning: a GradScaler skips the step, or the values turn out to have been
// sent by another rank.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "core/questions/nan/nan.h"

namespace torchtap::questions {

class NanLedger {
 public:
  // The number of the latest hop of some values. 0 is none.
  using Taint = uint32_t;

  enum HopFlag : uint8_t {
    kBecomesNan = 1,
    kCollapses = 2,  // A partly infinite tensor becomes a wholly infinite one.
    kInLoss = 4,
    kGuessed = 8,  // The call may have gathered the values of another source instead.
  };

  // The little that is kept of a call, so that it can be named as a source much later.
  struct CallMark {
    CallKey key;
    uint64_t location = 0;  // A hash of its operator, line and module.
    uint64_t time_ns = 0;
    uint64_t group = 0;       // A hash of its process group, if that is recorded.
    uint64_t collective = 0;  // Equal for the calls of all ranks that make up one collective.
    bool staged = false;      // Read from gloo's buffer, so this rank itself may be the sender.
  };

  NanLedger();

  static CallMark mark(const Call& call);

  // `call` is being read, and `origin` is the call to report. A `deliberate` source is a mask.
  // `mask` is one that the call was given.
  Taint add_source(const Call& call, const CallMark& origin, NanCause cause, bool deliberate,
                   Taint mask = 0);
  Taint pass_on(const Call& call, Taint from, uint8_t flags);

  bool deliberate(Taint taint) const { return source_of(taint).deliberate; }
  // A computed infinity that is used as a mask can be blamed, but is the last suspect.
  void let_mask(Taint taint) { source_of(taint).masks = true; }
  bool masks(Taint taint) const { return source_of(taint).masks || deliberate(taint); }
  NanCause cause(Taint taint) const { return source_of(taint).cause; }
  bool same_line(Taint left, Taint right) const {
    return source_of(left).origin.location == source_of(right).origin.location;
  }
  // Older sources have lower numbers.
  uint32_t source_number(Taint taint) const { return hops_[taint].source; }

  // `call` has read the values. They survive if it has a non-finite result.
  void reach(const Call& call, Taint taint, bool survives);
  void harm(const CallKey& call, Taint taint, HarmKind kind, uint32_t tensor);

  // One end of a transfer between ranks.
  struct Endpoint {
    uint64_t process = 0;
    uint64_t host = 0;  // A hash of its name.
    uint64_t step = 0;
    uint64_t hash = 0;  // Of the tensor.

    static Endpoint of(const Call& call, const TensorValues& values);
  };
  void send(const Call& call, const TensorValues& values, const CallMark& mark, Taint taint);
  // For a source whose cause is kCollective: `values` have arrived, and `call` reads them first.
  void receive(const Call& call, const TensorValues& values, Taint taint);

  // A GradScaler has found `taint` in the gradients, and will skip the step.
  void skip_step(const Call& call, Taint taint);
  void end_scaled_step(const Call& call);

  void conclude(NanFindings& found);

 private:
  struct Hop {
    CallKey call;
    Taint from = 0;
    uint32_t source = 0;
    uint8_t flags = 0;
  };
  struct Source {
    CallMark origin;
    CallKey end;
    Taint mask = 0;
    NanCause cause{};
    bool deliberate = false;
    bool masks = false;
    bool discarded = false;
    bool skipped = false;           // Arose in a backward pass whose step a GradScaler skipped.
    bool gradient_skipped = false;  // Reached gradients that a GradScaler skipped.
    uint8_t harms = 0;              // A bit for each HarmKind.
  };
  struct HarmEvent {
    Harm harm;
    Taint taint;
  };
  struct Sent {
    Endpoint from;
    uint64_t group;
    uint64_t collective;
    uint64_t time_ns;
    Taint taint;
  };

  Source& source_of(Taint taint) { return sources_[hops_[taint].source]; }
  const Source& source_of(Taint taint) const { return sources_[hops_[taint].source]; }
  Taint add_hop(const Hop& hop);
  Taint blame_for_mask(Taint taint, HarmKind kind);
  bool counts(const HarmEvent& event) const;
  Taint sender_of(uint32_t source) const;
  uint32_t first_source(Taint taint) const;
  void judge(NanFindings& found) const;

  std::deque<Hop> hops_;
  std::deque<Source> sources_;
  std::vector<HarmEvent> harms_;  // The first of each kind for each source, in order.
  std::vector<Sent> sent_;
  std::unordered_map<uint32_t, Endpoint> receivers_;  // Of each collective source.
  std::unordered_map<uint64_t, std::vector<uint32_t>> made_in_backward_;  // By process.
  std::unordered_map<Taint, Taint> blamed_masks_;
};

}  // namespace torchtap::questions
