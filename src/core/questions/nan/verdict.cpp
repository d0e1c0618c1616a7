#include "core/questions/nan/verdict.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

namespace torchtap::questions {
namespace {

using HarmEvent = NanLedger::HarmEvent;
using Source = NanLedger::Source;

constexpr size_t kMaxFindings = 20;
constexpr size_t kMaxGroups = 1000;
// Ranks can pass a NaN around in a ring.
constexpr int kMaxRankHops = 64;
// Finding a sender looks at all that was sent, so only the first receivers on a line are traced.
constexpr int kMaxReceiversOfLine = 64;

bool counts(const NanSearch& search, const HarmEvent& event) {
  if (event.taint == 0) return false;
  const NanLedger& ledger = search.ledger();
  const SkippedSteps::Excuse excuse =
      search.skips().standing_of(ledger.source_number(event.taint)).excuse;
  const HarmKind kind = event.harm.kind;
  if (excuse == SkippedSteps::Excuse::kNone || kind == HarmKind::kState || kind == HarmKind::kSaved)
    return true;
  if (kind == HarmKind::kBackwardRoot) return !ledger.source_of(event.taint).scales_loss;
  return excuse == SkippedSteps::Excuse::kGradients && kind != HarmKind::kGradient;
}

// Where the values began, on whichever rank.
uint32_t first_source(const NanSearch& search, Taint taint) {
  uint32_t source = search.ledger().source_number(taint);
  for (int hop = 0; hop < kMaxRankHops; ++hop) {
    const Taint sender = search.transfers().sender_of(source);
    if (sender == 0) break;
    source = search.ledger().source_number(sender);
  }
  return source;
}

class Verdict {
 public:
  Verdict(const NanSearch& search, NanFindings& found)
      : search_(search), ledger_(search.ledger()), found_(found) {}

  void judge() {
    std::vector<HarmEvent> events;
    for (const HarmEvent& event : ledger_.harms()) {
      if (!counts(search_, event)) continue;
      events.push_back(event);
      harmful_.try_emplace(ledger_.source_number(event.taint), event.harm.call);
    }
    std::ranges::stable_partition(events,
                                  [](const HarmEvent& event) { return event.harm.certain; });
    for (const HarmEvent& event : events) add(event.taint, {}, event.harm);
    if (!left_out_.empty()) {
      found_.warnings.push_back(std::to_string(left_out_.size()) +
                                " more lines made a NaN or Inf that did harm; --all lists them");
    }
    group_sources();
  }

 private:
  struct Reported {
    size_t finding;
    uint32_t source;
  };

  // The hops from the origin to `taint`, across ranks.
  std::vector<Taint> hops_to(Taint taint) const {
    std::vector<Taint> hops;
    for (int ranks = 0; taint != 0 && ranks <= kMaxRankHops; ++ranks) {
      const uint32_t source = ledger_.source_number(taint);
      for (; taint != 0; taint = ledger_.hop(taint).from) hops.push_back(taint);
      taint = search_.transfers().sender_of(source);
    }
    std::ranges::reverse(hops);
    return hops;
  }

  // The values of `taint` go on through the hops of `rest`, and then do `harm`.
  void add(Taint taint, std::span<const Taint> rest, const Harm& harm) {
    const Source& own = ledger_.source_of(taint);
    if (own.cause == NanCause::kCollective &&
        ++receivers_[own.origin.location] > kMaxReceiversOfLine)
      return;
    const uint32_t number = first_source(search_, taint);
    const Source& source = ledger_.sources()[number];
    if (source.deliberate) return;
    harmful_.try_emplace(ledger_.source_number(taint), harm.call);
    if (const auto known = reported_.find(source.origin.line); known != reported_.end()) {
      NanFinding& finding = found_.findings[known->second.finding];
      if (known->second.source == number &&
          std::ranges::count(finding.harms, harm.kind, &Harm::kind) == 0) {
        finding.harms.push_back(harm);
      }
      const CallKey call = source.origin.key;
      if (call.stream == finding.origin.stream && call < finding.earlier.value_or(finding.origin)) {
        finding.earlier = call;
      }
      return;
    }
    if (found_.findings.size() == kMaxFindings) {
      left_out_.insert(source.origin.line);
      return;
    }
    reported_[source.origin.line] = {found_.findings.size(), number};
    std::vector<Taint> hops = hops_to(taint);
    const size_t own_hops = hops.size();
    hops.insert(hops.end(), rest.begin(), rest.end());
    found_.findings.push_back(describe(number, taint, hops, harm));
    for (size_t index = 0; index < own_hops; ++index) {
      for (auto [join, end] = ledger_.joins().equal_range(hops[index]); join != end; ++join) {
        add(join->second, std::span(hops).subspan(index), harm);
      }
    }
  }

  NanFinding describe(uint32_t number, Taint taint, const std::vector<Taint>& hops,
                      const Harm& harm) {
    const Source& source = ledger_.sources()[number];
    NanFinding finding;
    finding.origin = source.origin.key;
    finding.part = source.origin.part;
    finding.cause = source.cause;
    finding.harms = {harm};
    if (source.mask != 0) finding.mask = ledger_.source_of(source.mask).origin.key;
    finding.poisoned = ledger_.poisoned_by(number);
    if (finding.poisoned.count == 0)
      finding.poisoned = ledger_.poisoned_by(ledger_.source_number(taint));
    finding.skipped_steps = search_.skips().standing_of(ledger_.source_number(taint)).stuck_for;
    bool guessed = false;
    for (const Taint step : hops) {
      const NanLedger::Hop& hop = ledger_.hop(step);
      finding.path.push_back(hop.call);
      if ((hop.flags & NanLedger::kBecomesNan) != 0 && !finding.first_nan)
        finding.first_nan = hop.call;
      if ((hop.flags & NanLedger::kComesBack) != 0) finding.comes_back = hop.call;
      guessed = guessed || (hop.flags & NanLedger::kGuessed) != 0;
    }
    finding.path.push_back(harm.call);
    finding.path.erase(std::ranges::unique(finding.path).begin(), finding.path.end());
    if (guessed && found_.findings.empty()) {
      found_.warnings.emplace_back(
          "the origin is a guess: several lines wrote a NaN or Inf into a large tensor on the "
          "path, and a trace does not hold the indices that would tell them apart; --all lists "
          "them");
    }
    return finding;
  }

  Fate fate_of(uint32_t number) const {
    const Source& source = ledger_.sources()[number];
    if (harmful_.contains(number)) return Fate::kHarm;
    if (source.deliberate) return Fate::kMask;
    if (search_.skips().standing_of(number).excuse != SkippedSteps::Excuse::kNone)
      return Fate::kSkippedByScaler;
    return source.discarded ? Fate::kDiscarded : Fate::kUnused;
  }

  void group_sources() {
    std::map<std::tuple<uint64_t, NanCause, Fate>, size_t> groups;
    size_t left_out = 0;
    for (uint32_t number = 1; number < ledger_.sources().size(); ++number) {
      const Source& source = ledger_.sources()[number];
      const Fate fate = fate_of(number);
      const std::tuple key(source.origin.location, source.cause, fate);
      if (const auto known = groups.find(key); known != groups.end()) {
        ++found_.sources[known->second].count;
      } else if (groups.size() < kMaxGroups) {
        groups.emplace(key, found_.sources.size());
        found_.sources.push_back({source.origin.key, source.cause, fate,
                                  fate == Fate::kHarm ? harmful_.at(number) : source.end, 1});
      } else {
        ++left_out;
      }
    }
    if (left_out != 0) {
      found_.warnings.push_back(std::to_string(left_out) + " sources, beyond the first " +
                                std::to_string(kMaxGroups) +
                                " lines and operators, are judged but not listed");
    }
  }

  const NanSearch& search_;
  const NanLedger& ledger_;
  NanFindings& found_;
  std::unordered_map<uint32_t, CallKey> harmful_;    // By source: its first harm.
  std::unordered_map<uint64_t, Reported> reported_;  // By line.
  std::unordered_set<uint64_t> left_out_;
  std::unordered_map<uint64_t, int> receivers_;
};

}  // namespace

void judge_harms(const NanSearch& search, NanFindings& found) { Verdict(search, found).judge(); }

bool has_ruined_training(const NanSearch& search) {
  const NanLedger& ledger = search.ledger();
  return std::ranges::any_of(ledger.harms(), [&](const HarmEvent& event) {
    // A loss scaler may yet skip the step of a scaled loss that overflows.
    const bool loss =
        event.harm.kind == HarmKind::kBackwardRoot && !ledger.source_of(event.taint).scales_loss;
    return event.taint != 0 && (loss || event.harm.kind == HarmKind::kParameter) &&
           !ledger.sources()[first_source(search, event.taint)].deliberate;
  });
}

}  // namespace torchtap::questions
