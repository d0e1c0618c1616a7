#include "core/questions/answer.h"
#include "core/questions/check/check.h"

namespace torchtap::questions::check {
namespace {

void write_rule_finding(JsonWriter& json, const RuleFinding& finding, const CitedCalls& calls) {
  const KeptEntry* kept = calls.find(finding.call);
  json.key("rule").string(finding.rule);
  json.key("message").string(finding.describe && kept != nullptr
                                 ? finding.message + " " + finding.describe(kept->call)
                                 : finding.message);
  json.key("certain").boolean(finding.certain);
  calls.write(json.key("call"), finding.call);
  json.key("related").array(finding.related,
                            [&](const Evidence& evidence) { calls.write(json, evidence.call); });
  json.key("notes").array(finding.related,
                          [&](const Evidence& evidence) { json.string(evidence.note); });
  json.key("names").strings(finding.names);
  json.key("name_count").integer(finding.name_count);
  json.key("ranks").integers(finding.ranks);
  json.key("fix").string(finding.fix);
}

}  // namespace

std::string check_answer(const std::string& path, const RuleChoice& choice, Progress& progress) {
  constexpr double kShareOfRules = 0.85;
  progress.begin_pass(0, kShareOfRules);
  const CheckFindings found = check_run(path, choice, progress);
  CitedCalls calls;
  for (const RuleFinding& finding : found.findings) {
    calls.want(finding.call);
    for (const Evidence& evidence : finding.related) calls.want(evidence.call);
  }
  progress.begin_pass(kShareOfRules, 1);
  calls.fetch(path, progress);

  return make_answer(found.warnings, [&](JsonWriter& json) {
    json.key("findings").objects(found.findings, [&](const RuleFinding& finding) {
      write_rule_finding(json, finding, calls);
    });
    json.key("skipped").objects(found.skipped, [&](const SkippedRule& skipped) {
      json.key("rule").string(skipped.rule);
      json.key("reason").string(skipped.reason);
      json.key("flag").string_if(skipped.flag.empty() ? OptionalText() : skipped.flag);
      json.key("partly").boolean(skipped.partly);
    });
    json.key("cannot_tell")
        .boolean(found.findings.empty() &&
                 (found.checked.empty() || found.calls == 0 ||
                  std::ranges::any_of(found.skipped, &Doubt::about_failure)));
    json.key("checked").strings(found.checked);
    json.key("calls").integer(found.calls);
    calls.write_views(json.key("views"));
    write_windows(json, found.windows);
  });
}

}  // namespace torchtap::questions::check
