#include "core/questions/nan/ledger.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <string_view>
#include <tuple>

#include "base/error.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMaxGroups = 1000;
// Ranks can pass a NaN around in a ring.
constexpr int kMaxRankHops = 64;

uint8_t bit_of(HarmKind kind) { return static_cast<uint8_t>(1U << static_cast<unsigned>(kind)); }

}  // namespace

NanLedger::NanLedger() : hops_(1), sources_(1) {}

NanLedger::CallMark NanLedger::mark(const Call& call) {
  const std::hash<std::string_view> hash;
  const Origin& origin = call.origin();
  const uint64_t location = hash_words(
      std::array<Word, 5>{hash(call.op().name), hash(origin.file.value_or("")), origin.line,
                          hash(origin.module.value_or("")), static_cast<Word>(call.phase())});
  CallMark mark{call.key, location, call.start_ns};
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

NanLedger::Taint NanLedger::add_hop(const Hop& hop) {
  if (hops_.size() == std::numeric_limits<Taint>::max()) {
    throw TraceError("the trace holds too many non-finite tensors; record less, with --max-size");
  }
  hops_.push_back(hop);
  return static_cast<Taint>(hops_.size() - 1);
}

NanLedger::Taint NanLedger::add_source(const Call& call, const CallMark& origin, NanCause cause,
                                       bool deliberate, Taint mask) {
  const auto number = static_cast<uint32_t>(sources_.size());
  sources_.push_back({origin, origin.key, mask, cause, deliberate});
  if (call.phase() == Phase::kBackward || cause == NanCause::kCollective) {
    made_in_backward_[call.process_key()].push_back(number);
  }
  return add_hop({origin.key, 0, number, 0});
}

NanLedger::Taint NanLedger::pass_on(const Call& call, Taint from, uint8_t flags) {
  // A non-finite parameter spreads to every call, and those hops would only cost memory.
  if ((source_of(from).harms & bit_of(HarmKind::kParameter)) != 0) return from;
  return add_hop({call.key, from, hops_[from].source, flags});
}

void NanLedger::reach(const Call& call, Taint taint, bool survives) {
  Source& source = source_of(taint);
  source.end = call.key;
  source.discarded = !survives;
}

// A mask is never to blame, but the call that turns it into an infinite loss is, as in
// `cross_entropy(logits.masked_fill(mask, -inf), target)` with a masked target.
NanLedger::Taint NanLedger::blame_for_mask(Taint taint, HarmKind kind) {
  const uint8_t wanted = kind == HarmKind::kReadOut ? kInLoss : kCollapses | kInLoss;
  std::vector<Taint> path;
  size_t length = 0;
  for (Taint hop = taint; hop != 0 && path.size() < kMaxGroups; hop = hops_[hop].from) {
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
    sources_.push_back({origin, key, taint, NanCause::kComputed});
    first = add_hop({key, 0, static_cast<uint32_t>(sources_.size() - 1), 0});
  }
  Taint blamed = first;
  for (size_t index = length - 1; index-- > 0;) {
    blamed = add_hop({hops_[path[index]].call, blamed, hops_[blamed].source, 0});
  }
  return blamed;
}

void NanLedger::harm(const CallKey& call, Taint taint, HarmKind kind, uint32_t tensor) {
  if (deliberate(taint)) taint = blame_for_mask(taint, kind);
  if (taint == 0) return;
  Source& source = source_of(taint);
  if ((source.harms & bit_of(kind)) != 0) return;
  source.harms |= bit_of(kind);
  harms_.push_back({{kind, call, tensor}, taint});
}

NanLedger::Endpoint NanLedger::Endpoint::of(const Call& call, const TensorValues& values) {
  return {call.process_key(), std::hash<std::string_view>()(call.header().process.host.view()),
          call.context.step, values.summary.hash};
}

void NanLedger::send(const Call& call, const TensorValues& values, const CallMark& mark,
                     Taint taint) {
  sent_.push_back({Endpoint::of(call, values), mark.group, mark.collective, call.start_ns, taint});
}

void NanLedger::receive(const Call& call, const TensorValues& values, Taint taint) {
  receivers_[hops_[taint].source] = Endpoint::of(call, values);
}

// The sources of one backward pass merge in the gradients, so the scaler's check sees only some of
// them. All count as skipped.
void NanLedger::skip_step(const Call& call, Taint taint) {
  source_of(taint).gradient_skipped = true;
  for (const uint32_t source : made_in_backward_[call.process_key()])
    sources_[source].skipped = true;
  end_scaled_step(call);
}

void NanLedger::end_scaled_step(const Call& call) { made_in_backward_[call.process_key()].clear(); }

bool NanLedger::counts(const HarmEvent& event) const {
  const Source& source = source_of(event.taint);
  const HarmKind kind = event.harm.kind;
  if (kind == HarmKind::kParameter || kind == HarmKind::kBackwardRoot) return true;
  return !source.skipped && !(source.gradient_skipped && kind == HarmKind::kGradient);
}

// Runs after the whole trace is read, since a sender's call can end after its data has arrived.
//
// A sender is in the same group. The likeliest is one of the same collective, then one that sent
// the same bits that arrived, then one of the same step. Times decide the rest only within a host.
// On another host, whose clock may differ, a rank that made the values itself is preferred to one
// that relays them.
NanLedger::Taint NanLedger::sender_of(uint32_t source) const {
  const auto receiver = receivers_.find(source);
  if (receiver == receivers_.end()) return 0;
  const Endpoint& to = receiver->second;
  const CallMark& origin = sources_[source].origin;
  const auto gap = [](uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b); };
  const auto distance = [&](const Sent& sent) {
    const bool same_clock = sent.from.host == to.host;
    const bool later = same_clock ? sent.time_ns > origin.time_ns : sent.from.step > to.step;
    const bool relayed = !same_clock && receivers_.contains(hops_[sent.taint].source);
    return std::tuple(
        origin.staged && origin.group == 0 ? later : sent.collective != origin.collective,
        sent.from.hash != to.hash, gap(sent.from.step, to.step), relayed,
        same_clock ? gap(sent.time_ns, origin.time_ns) : 0);
  };
  const Sent* best = nullptr;
  for (const Sent& sent : sent_) {
    if (!origin.staged && sent.from.process == to.process) continue;
    if (origin.group != 0 && sent.group != 0 && sent.group != origin.group) continue;
    if (best == nullptr || distance(sent) < distance(*best)) best = &sent;
  }
  return best != nullptr ? best->taint : 0;
}

uint32_t NanLedger::first_source(Taint taint) const {
  uint32_t source = hops_[taint].source;
  for (int hop = 0; hop < kMaxRankHops; ++hop) {
    const Taint sender = sender_of(source);
    if (sender == 0) break;
    source = hops_[sender].source;
  }
  return source;
}

void NanLedger::judge(NanFindings& found) const {
  const auto first = std::ranges::find_if(harms_, [this](const HarmEvent& event) {
    return counts(event) && !sources_[first_source(event.taint)].deliberate;
  });
  if (first == harms_.end()) return;

  NanVerdict& verdict = found.verdict;
  uint32_t source = 0;
  bool guessed = false;
  Taint taint = first->taint;
  for (int ranks = 0; taint != 0 && ranks <= kMaxRankHops; ++ranks) {
    source = hops_[taint].source;
    for (; taint != 0; taint = hops_[taint].from) {
      verdict.path.push_back(hops_[taint].call);
      if ((hops_[taint].flags & kBecomesNan) != 0) verdict.first_nan = hops_[taint].call;
      guessed = guessed || (hops_[taint].flags & kGuessed) != 0;
    }
    taint = sender_of(source);
  }
  if (guessed) {
    found.warnings.emplace_back(
        "the origin is a guess: several lines wrote a NaN or Inf into a large tensor on the path, "
        "and a trace does not hold the indices that would tell them apart; --all lists them");
  }
  std::ranges::reverse(verdict.path);
  verdict.path.push_back(first->harm.call);
  verdict.path.erase(std::ranges::unique(verdict.path).begin(), verdict.path.end());
  verdict.origin = sources_[source].origin.key;
  verdict.cause = sources_[source].cause;
  if (const Taint mask = sources_[source].mask) verdict.mask = source_of(mask).origin.key;

  for (auto event = first; event != harms_.end(); ++event) {
    const uint32_t own = hops_[event->taint].source;
    if ((own == source || own == hops_[first->taint].source) && counts(*event) &&
        std::ranges::count(verdict.harms, event->harm.kind, &Harm::kind) == 0) {
      verdict.harms.push_back(event->harm);
    }
  }
}

void NanLedger::conclude(NanFindings& found) {
  judge(found);
  std::unordered_map<uint32_t, CallKey> harmful;
  for (const HarmEvent& event : harms_) {
    if (counts(event)) harmful.try_emplace(hops_[event.taint].source, event.harm.call);
  }

  std::map<std::tuple<uint64_t, NanCause, Fate>, size_t> groups;
  size_t left_out = 0;
  for (uint32_t number = 1; number < sources_.size(); ++number) {
    const Source& source = sources_[number];
    const auto harm = harmful.find(number);
    const Fate fate = harm != harmful.end()                       ? Fate::kHarm
                      : source.deliberate                         ? Fate::kMask
                      : source.skipped || source.gradient_skipped ? Fate::kSkippedByScaler
                      : source.discarded                          ? Fate::kDiscarded
                                                                  : Fate::kUnused;
    const std::tuple key(source.origin.location, source.cause, fate);
    if (const auto known = groups.find(key); known != groups.end()) {
      ++found.sources[known->second].count;
    } else if (groups.size() < kMaxGroups) {
      groups.emplace(key, found.sources.size());
      found.sources.push_back({source.origin.key, source.cause, fate,
                               harm != harmful.end() ? harm->second : source.end, 1});
    } else {
      ++left_out;
    }
  }
  if (left_out != 0) {
    found.warnings.push_back(std::to_string(left_out) + " sources, beyond the first " +
                             std::to_string(kMaxGroups) +
                             " lines and operators, are judged but not listed");
  }
}

}  // namespace torchtap::questions
