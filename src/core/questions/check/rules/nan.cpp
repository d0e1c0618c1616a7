// nan: the verdict of `torchtap nan`, from the same pass as the other rules.
#include "core/questions/check/rule.h"
#include "core/questions/nan/explanation.h"
#include "core/questions/nan/pass.h"

namespace torchtap::questions::check {
namespace {

// The call alone does not say what the harm is: a loss shows as the `ones_like` that seeds
// backward.
std::string_view note_on(HarmKind kind) {
  switch (kind) {
    case HarmKind::kBackwardRoot:
      return "it is in the loss from which this backward pass starts";
    case HarmKind::kGradient:
      return "it reaches a gradient here";
    case HarmKind::kParameter:
      return "it reaches a parameter here";
    case HarmKind::kReadOut:
      return "the program reads it out here";
    case HarmKind::kRaised:
      return "it reaches this call or check, and an exception follows";
    case HarmKind::kDecision:
      return "it decides this result";
    case HarmKind::kState:
      return "it stays in a buffer or in an optimizer's state here";
    case HarmKind::kSaved:
      return "it is saved here";
    case HarmKind::kReturned:
      return "a model returns it here";
    case HarmKind::kSaturated:
      break;
  }
  return "this call turns the overflow into a wrong finite number";
}

class NanRule final : public Rule {
 public:
  explicit NanRule(CheckedRun& checked) : Rule(checked), search_(checked.reader) {}

  void see_any(const Call& call) override { search_.read(call); }

  void finish() override {
    const NanFindings found = search_.finish();
    if (found.findings.empty()) return;
    // Its other findings are further origins, which the command lists.
    const NanFinding& first = found.findings[0];
    verdict().report(0, [&] {
      const bool certain = first.harms.front().certain;
      Finding finding{first.origin,
                      concat({"A NaN or Inf that ", certain ? "does" : "may do", " harm ",
                              first.cause == NanCause::kComputed ? "begins" : "first shows",
                              " at this call."})};
      finding.certain = certain;
      finding.related = {
          {std::string(note_on(first.harms.front().kind)), first.harms.front().call}};
      for (const Harm& harm : first.harms) {
        if (harm.kind == HarmKind::kRaised && !run().failed.empty()) {
          finding.urgency = Urgency::kCauseOfFailure;
        }
      }
      finding.describe = [first](const Call& origin) {
        return explain_nan(origin_part(origin, first), first.cause, first.mask.has_value());
      };
      return finding;
    });
  }

 private:
  NanPass search_;
};

}  // namespace

const RuleInfo kNanRule{
    "nan", make_rule<NanRule>, kRecordedValues, false,
    "`torchtap nan` shows the call's inputs, and the path that the value took."};

}  // namespace torchtap::questions::check
