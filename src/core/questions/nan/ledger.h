// The history of all non-finite values of a run.
//
// A *source* is a call whose result is non-finite although its inputs do not account for that, or a
// point where such values enter from outside. Each *hop* is a call that they went through, and
// points to the hop before it, back to their source. Harm is only noted while the trace is read,
// and judged at the end, because later calls can change its meaning: the program skips the step, or
// the values turn out to have been sent by another rank.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/questions/nan/nan.h"

namespace torchtap::questions {

// The number of the latest hop of some values. 0 is none.
using Taint = uint32_t;

// The little that is kept of a call, so that it can be named as a source much later.
struct CallMark {
  CallKey key;
  uint64_t location = 0;  // A hash of its operator, line, module and phase.
  uint64_t line = 0;      // The same, but equal for a forward call and those of its backward.
  uint64_t time_ns = 0;
  uint64_t group = 0;              // A hash of its process group, if that is recorded.
  uint64_t collective = 0;         // Equal for the calls of all ranks that make up one collective.
  std::optional<uint32_t> part{};  // Of a fused kernel.
  bool staged = false;  // Read from gloo's buffer, so this rank itself may be the sender.

  static CallMark of(const Call& call);
};

// Why a source's result is infinite.
enum class InfKind : uint8_t {
  kOther,      // A division by zero, a value from outside, or no Inf at all.
  kLogOfZero,  // Exactly the right value, and an ordinary log-probability.
  kOverflow,
  kExponentialOverflow,
};

// The magnitude of an Inf that is no overflow.
inline constexpr float kTrulyInfinite = std::numeric_limits<float>::infinity();

class NanLedger {
 public:
  enum HopFlag : uint8_t {
    kBecomesNan = 1,
    kCollapses = 2,  // A partly infinite tensor becomes a wholly infinite one.
    kInLoss = 4,
    kGuessed = 8,  // The call may have gathered the values of another source instead.
    kInBackward = 16,
    kComesBack = 32,       // See NanFinding.
    kBeforeGradient = 64,  // Backward prepares a saved value, as in `gradient / (2 * result)`.
  };

  struct Hop {
    CallKey call;
    Taint from = 0;
    uint32_t source = 0;  // Older sources have lower numbers.
    // A lower bound on the true magnitude of the values that overflowed. 0 if none is known.
    float magnitude = kTrulyInfinite;
    uint8_t flags = 0;
  };

  struct Source {
    CallMark origin;
    CallKey end;
    Taint mask = 0;  // A deliberate Inf that the call was given.
    NanCause cause{};
    InfKind inf{};
    bool deliberate = false;
    bool masks = false;        // A computed Inf that serves as a mask, and so is the last suspect.
    bool setup = false;        // It arose before the first call of a model.
    bool scales_loss = false;  // It may be `loss * scale`.
    bool discarded = false;
    uint32_t harms = 0;  // A bit for each HarmKind, and another for each if it is uncertain.

    bool overflowed() const {
      return inf == InfKind::kOverflow || inf == InfKind::kExponentialOverflow;
    }
    bool did(HarmKind kind) const { return (harms >> static_cast<unsigned>(kind) & 1) != 0; }
  };

  struct HarmEvent {
    Harm harm;
    Taint taint = 0;  // 0 once it is retracted.
  };

  NanLedger() : hops_(1), sources_(1) {}

  // `call` is being read, and `origin` is the call to report.
  Taint add_source(const Call& call, const CallMark& origin, NanCause cause, bool deliberate);
  Taint pass_on(const Call& call, Taint from, uint8_t flags = 0, float magnitude = 0);
  // The values of `other` have gone into the same result as those that `taint` follows.
  void join(Taint taint, Taint other);

  // `call` has read the values. They survive if it has a non-finite result.
  void reach(const Call& call, Taint taint, bool survives);
  // Returns the number of the event, unless the source has done such harm before or is a mask.
  std::optional<size_t> harm(Taint taint, const Harm& harm);
  void retract(size_t event);
  void poison(Taint taint, const TensorName& name);

  Hop& hop(Taint taint) { return hops_[taint]; }
  const Hop& hop(Taint taint) const { return hops_[taint]; }
  Source& source_of(Taint taint) { return sources_[hops_[taint].source]; }
  const Source& source_of(Taint taint) const { return sources_[hops_[taint].source]; }
  uint32_t source_number(Taint taint) const { return hops_[taint].source; }
  bool deliberate(Taint taint) const { return source_of(taint).deliberate; }
  bool masks(Taint taint) const { return source_of(taint).masks || deliberate(taint); }
  NanCause cause(Taint taint) const { return source_of(taint).cause; }
  bool same_line(Taint left, Taint right) const {
    return source_of(left).origin.location == source_of(right).origin.location;
  }

  const std::deque<Source>& sources() const { return sources_; }  // From number 1.
  const std::vector<HarmEvent>& harms() const { return harms_; }
  const std::multimap<Taint, Taint>& joins() const { return joins_; }
  PoisonedState poisoned_by(uint32_t source) const;

 private:
  struct Poisoned {
    std::vector<TensorName> first;
    std::unordered_set<uint64_t> all;  // Hashes of the names.
  };

  Taint add_hop(const Hop& hop);
  Taint blame_for_mask(Taint taint, HarmKind kind);

  std::deque<Hop> hops_;
  std::deque<Source> sources_;
  std::vector<HarmEvent> harms_;  // The first of each kind for each source, in order.
  std::multimap<Taint, Taint> joins_;
  std::unordered_map<uint32_t, Poisoned> poisoned_;  // By source.
  std::unordered_set<uint64_t> poisoning_lines_;
  std::unordered_map<Taint, Taint> blamed_masks_;
};

}  // namespace torchtap::questions
