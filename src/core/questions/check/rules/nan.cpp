// nan: the verdict of `torchtap nan`, from the same pass as the other rules.
#include "core/questions/check/rule.h"
#include "core/questions/nan/explanation.h"
#include "core/questions/nan/pass.h"

namespace torchtap::questions::check {
namespace {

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
      Finding finding{first.origin, "A NaN or Inf that does harm begins at this call."};
      finding.certain = first.harms.front().certain;
      if (!finding.certain) finding.message = "A NaN or Inf that may do harm begins at this call.";
      finding.related = {{"the first call at which it matters", first.harms.front().call}};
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
