#include "core/questions/nan/ledger.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

#include "base/error.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMaxHopsOfMask = 1000;
constexpr size_t kPoisonedNames = 8;

uint32_t bit_of(const Harm& harm) {
  return 1U << (static_cast<unsigned>(harm.kind) + (harm.certain ? 0 : 16));
}

uint8_t place_in_graph(const Call& call) {
  return call.context.node_name && !call.recomputed() ? NanLedger::kInBackward : 0;
}

}  // namespace

CallMark CallMark::of(const Call& call) {
  const std::hash<std::string_view> hash;
  const Origin& origin = call.origin();
  const uint64_t where = hash_words(std::array<Word, 4>{
      hash(origin.file.value_or("")), origin.line, hash(origin.module.value_or("")),
      origin.fusion ? origin.fusion->key + call.part.value_or(0) : 0});
  const std::string_view forward_op =
      call.recomputed() ? call.op().name : call.context.forward_op.value_or(call.op().name);
  CallMark mark{call.key, mix(where + static_cast<uint64_t>(call.phase()), hash(call.op().name)),
                mix(where, hash(forward_op)), call.start_ns};
  mark.part = call.part;
  if (const std::optional<Collective>& collective = call.collective) {
    mark.group = collective->group_key() | 1;
    // A send and its receive need not have the same sequence number, but have the same two ranks.
    const int64_t rank = call.header().process.rank;
    const auto [low, high] = std::minmax(rank, collective->peer);
    mark.collective = collective->peer < 0
                          ? collective->sequence
                          : mix(static_cast<uint64_t>(low), static_cast<uint64_t>(high));
  }
  return mark;
}

Taint NanLedger::add_hop(const Hop& hop) {
  if (hops_.size() == std::numeric_limits<Taint>::max()) {
    throw TraceError("the trace holds too many non-finite tensors; record less, with --max-size");
  }
  hops_.push_back(hop);
  return static_cast<Taint>(hops_.size() - 1);
}

Taint NanLedger::add_source(const Call& call, const CallMark& origin, NanCause cause,
                            bool deliberate) {
  const auto number = static_cast<uint32_t>(sources_.size());
  sources_.push_back({.origin = origin,
                      .end = origin.key,
                      .cause = cause,
                      .deliberate = deliberate,
                      .setup = call.setup});
  return add_hop({origin.key, 0, number, kTrulyInfinite, place_in_graph(call)});
}

Taint NanLedger::pass_on(const Call& call, Taint from, uint8_t flags, float magnitude) {
  // A non-finite parameter spreads to every call, and those hops would only cost memory.
  if (source_of(from).did(HarmKind::kParameter)) return from;
  flags |= place_in_graph(call);
  return add_hop({call.key, from, hops_[from].source, magnitude, flags});
}

void NanLedger::join(Taint taint, Taint other) {
  const Source& joined = source_of(other);
  if (masks(other) || joined.cause == NanCause::kUninitialised ||
      joined.origin.line == source_of(taint).origin.line ||
      source_of(taint).did(HarmKind::kParameter)) {
    return;
  }
  joins_.emplace(taint, other);
}

void NanLedger::reach(const Call& call, Taint taint, bool survives) {
  Source& source = source_of(taint);
  source.end = call.key;
  source.discarded = !survives;
}

// A mask is never to blame, but the call that turns it into an infinite loss is, as in
// `cross_entropy(logits.masked_fill(mask, -inf), target)` with a masked target.
Taint NanLedger::blame_for_mask(Taint taint, HarmKind kind) {
  const bool trains = kind == HarmKind::kBackwardRoot || kind == HarmKind::kGradient ||
                      kind == HarmKind::kParameter;
  const uint8_t wanted = trains ? kCollapses | kInLoss : kInLoss;
  std::vector<Taint> path;
  size_t length = 0;
  for (Taint hop = taint; hop != 0 && path.size() < kMaxHopsOfMask; hop = hops_[hop].from) {
    path.push_back(hop);
    if ((hops_[hop].flags & wanted) != 0) length = path.size();
  }
  if (length == 0) return 0;
  const Taint culprit = path[length - 1];
  Taint& first = blamed_masks_[culprit];
  if (first == 0) {
    const CallKey key = hops_[culprit].call;
    CallMark origin = source_of(taint).origin;
    origin.key = key;
    origin.part.reset();
    sources_.push_back({origin, key, taint, NanCause::kComputed});
    first = add_hop({key, 0, static_cast<uint32_t>(sources_.size() - 1)});
  }
  Taint blamed = first;
  for (size_t index = length - 1; index-- > 0;) {
    blamed = add_hop({hops_[path[index]].call, blamed, hops_[blamed].source});
  }
  return blamed;
}

std::optional<size_t> NanLedger::harm(Taint taint, const Harm& harm) {
  if (deliberate(taint)) taint = blame_for_mask(taint, harm.kind);
  if (taint == 0 || (source_of(taint).harms & bit_of(harm)) != 0) return std::nullopt;
  source_of(taint).harms |= bit_of(harm);
  harms_.push_back({harm, taint});
  return harms_.size() - 1;
}

void NanLedger::retract(size_t event) {
  auto& [harm, taint] = harms_[event];
  source_of(taint).harms &= ~bit_of(harm);
  poisoned_.erase(source_number(taint));
  poisoning_lines_.erase(source_of(taint).origin.line);
  taint = 0;
}

// A line is reported once, so only its first source that poisons anything keeps names.
void NanLedger::poison(Taint taint, const TensorName& name) {
  if (deliberate(taint) || (!poisoned_.contains(source_number(taint)) &&
                            !poisoning_lines_.insert(source_of(taint).origin.line).second)) {
    return;
  }
  Poisoned& poisoned = poisoned_[source_number(taint)];
  if (poisoned.all.insert(mix(std::hash<std::string>()(name.name), name.model)).second &&
      poisoned.first.size() < kPoisonedNames) {
    poisoned.first.push_back(name);
  }
}

PoisonedState NanLedger::poisoned_by(uint32_t source) const {
  const auto found = poisoned_.find(source);
  if (found == poisoned_.end()) return {};
  return {found->second.first, found->second.all.size()};
}

}  // namespace torchtap::questions
