#include "core/questions/check/check.h"

#include <array>

#include "base/error.h"
#include "core/model/listing.h"
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

// A rule comes before those whose findings its bug can cause.
constexpr std::array kRules{
    &kInplaceModification,
    &kBadIndex,
    &kOutOfMemory,
    &kRaisedRule,
    &kCollectiveMismatch,
    &kNanRule,
    &kSavedTensorOverwritten,
    &kRecomputeMismatch,
    &kGraphCut,
    &kParameterNotUpdated,
    &kStaleGradient,
    &kClipBeforeUnscale,
    &kDoubleActivation,
    &kLossBroadcast,
    &kReplicaDrift,
    &kUpdateLost,
    &kLossyCast,
    &kWrongMode,
    &kRepeatedRandom,
    &kNondeterministic,
    &kMemoryGrowth,
};

std::vector<const RuleInfo*> chosen_rules(const RuleChoice& choice) {
  const Views names = rule_names();
  for (const Strings* given : {&choice.only, &choice.ignore}) {
    for (const std::string& name : *given) {
      if (contains(names, name)) continue;
      throw TraceError(
          concat({quoted(name), " is not a rule; did you mean ", quoted(nearest(name, names)),
                  "? `torchtap check --help` lists them"}));
    }
  }
  std::vector<const RuleInfo*> rules;
  for (const RuleInfo* rule : kRules) {
    if ((choice.only.empty() || contains(choice.only, rule->name)) &&
        !contains(choice.ignore, rule->name)) {
      rules.push_back(rule);
    }
  }
  if (rules.empty()) throw TraceError("every chosen rule is also ignored; leave at least one");
  return rules;
}

std::optional<Doubt> missing_facts(const RuleInfo& rule, const Reader& reader) {
  const auto lacks = [&](uint64_t flag) {
    return (rule.needs & flag) != 0 && !reader.any_recorded(flag);
  };
  if (reader.processes().empty()) return Doubt{"the trace holds no call"};
  if (lacks(kRecordedProgram) || lacks(kRecordedGradients)) {
    return Doubt{lacks_program_facts("facts about the program")};
  }
  if (lacks(kRecordedValues)) return Doubt{"the trace holds no values", "--values"};
  if (lacks(kRecordedMemory)) return Doubt{"the trace holds no allocations", "--memory"};
  return std::nullopt;
}

bool is_checked_composite(const Call& call) {
  return call.arguments->role == Role::kPassesOn &&
         (call.failed() || is(call, Trait::kDropsOut) || is(call, Trait::kLossOnLogits) ||
          is(call, Trait::kBroadcasts));
}

class Checker {
 public:
  Checker(const std::string& path, const std::vector<const RuleInfo*>& rules) : run_(path) {
    for (const RuleInfo* rule : rules) {
      if (std::optional<Doubt> doubt = missing_facts(*rule, run_.reader)) {
        found_.skipped.push_back({std::move(*doubt), rule->name});
      } else {
        rules_.emplace_back(rule, rule->make(run_));
      }
    }
  }

  CheckFindings check(Progress& progress) {
    while (const Call* call = run_.reader.next()) {
      progress.tick(run_.reader);
      show(*call);
    }
    for (const auto& [info, rule] : rules_) conclude(*info, *rule);
    order_findings();
    found_.windows = run_.reader.windows();
    found_.warnings = run_.reader.warnings();
    return std::move(found_);
  }

 private:
  void show(const Call& call) {
    run_.show_memory(call);
    if (call.is_event() && !call.event()) return;
    for (const auto& [info, rule] : rules_) rule->see_any(call);
    if (call.compiling()) return;
    compiled_ |= call.compiled();
    const bool is_op = call.at(Level::kOp);
    found_.calls += is_op ? 1 : 0;
    if (runs_on_collective_thread(call) ||
        !(is_op || call.is_event() || is_checked_composite(call))) {
      return;
    }
    at_.assign(call);
    if (!is_op && !call.is_event()) {
      for (const auto& [info, rule] : rules_) rule->see_composite(at_);
      return;
    }
    run_.training.see(at_);
    for (const auto& [info, rule] : rules_) is_op ? rule->see(at_) : rule->see_event(at_);
    run_.lineage.see(at_);
    run_.saved.see(at_);
  }

  void conclude(const RuleInfo& info, Rule& rule) {
    rule.finish();
    Verdict& verdict = rule.verdict();
    if (verdict.overflowed()) {
      verdict.doubt({concat({"it has more findings than the ", with_commas(Verdict::kMaxFindings),
                             " that are listed"})});
    }
    if (compiled_ && info.needs_operators) {
      verdict.doubt(
          {"operators that torch.compile has fused cannot be judged; record a few steps "
           "with TORCH_COMPILE_DISABLE=1"});
    }
    found_.checked.push_back(info.name);
    if (verdict.doubt()) found_.skipped.push_back({*verdict.doubt(), info.name, true});
    for (Finding& finding : verdict.findings()) {
      if (finding.fix.empty()) finding.fix = info.fix;
      found_.findings.push_back({std::move(finding), info.name});
    }
  }

  void order_findings() {
    std::set<uint64_t> explained;
    for (const RuleFinding& finding : found_.findings) {
      if (finding.rule != kRaisedRule.name) {
        explained.insert(finding.explains.begin(), finding.explains.end());
      }
    }
    std::erase_if(found_.findings, [&](const RuleFinding& finding) {
      return finding.rule == kRaisedRule.name && std::ranges::includes(explained, finding.explains);
    });
    std::ranges::stable_sort(found_.findings, {}, &Finding::urgency);
  }

  CheckedRun run_;
  std::vector<std::pair<const RuleInfo*, std::unique_ptr<Rule>>> rules_;
  CheckedCall at_;
  bool compiled_ = false;
  CheckFindings found_;
};

}  // namespace

std::vector<std::string_view> rule_names() {
  return map_to_vector<std::string_view>(kRules, &RuleInfo::name);
}

CheckFindings check_run(const std::string& path, const RuleChoice& choice, Progress& progress) {
  return Checker(path, chosen_rules(choice)).check(progress);
}

}  // namespace torchtap::questions::check
