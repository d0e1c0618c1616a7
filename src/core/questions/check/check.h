// What is wrong with a run, with no other run to compare it with.
//
// One pass shows each call to every rule (rule.h), and keeps up what they share:
//
//   checked_call.h   the call's tensors, and what it reads and produces
//   training.h       backward passes, optimizer steps, and the fate of each parameter
//   lineage.h        which tensors are computed from gradients or parameters
//   saved_tensors.h  what autograd holds for backward
//
// A rule reports only what the trace shows to be wrong. What it cannot judge is a doubt.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/questions/check/verdict.h"
#include "core/reader/progress.h"

namespace torchtap::questions::check {

struct RuleChoice {
  std::vector<std::string> only;  // Empty for all.
  std::vector<std::string> ignore;
};

struct RuleFinding : Finding {
  std::string_view rule;
};

struct SkippedRule : Doubt {
  std::string_view rule;
  bool partly = false;  // It has judged the rest of the run.
};

struct CheckFindings {
  std::vector<RuleFinding> findings;  // The likeliest cause first.
  std::vector<SkippedRule> skipped;
  std::vector<std::string_view> checked;  // The rules that ran.
  uint64_t calls = 0;
  std::string windows;
  std::vector<std::string> warnings;
};

// In the order in which their findings are listed.
std::vector<std::string_view> rule_names();

// Both throw TraceError if `choice` names an unknown rule, or leaves none.
CheckFindings check_run(const std::string& path, const RuleChoice& choice, Progress& progress);
std::string check_answer(const std::string& path, const RuleChoice& choice, Progress& progress);

}  // namespace torchtap::questions::check
