#include <algorithm>

#include "core/output/json.h"
#include "core/questions/answer.h"
#include "core/questions/nan/explanation.h"
#include "core/questions/nan/nan.h"
#include "core/questions/nan/pass.h"
#include "core/questions/nan/suspects.h"

namespace torchtap::questions {
namespace {

// Of a longer path, only this many calls at each end are listed.
constexpr size_t kPathEndCalls = 12;

std::string_view name_of(NanCause cause) {
  return name_among(cause, {"computed", "constant", "input_data", "uninitialised", "outside_write",
                            "compiled_region", "collective", "before_window", "trimmed"});
}

// Keeps the two ends of a finding's path.
void shorten_path(NanFinding& finding) {
  std::vector<CallKey>& path = finding.path;
  const size_t omitted = path.size() - std::min(path.size(), 2 * kPathEndCalls);
  if (omitted != 0) path.erase(path.begin() + kPathEndCalls, path.end() - kPathEndCalls);
  finding.path_omitted = omitted;
}

void want_calls(const NanFinding& finding, CitedCalls& calls) {
  calls.want(finding.origin);
  for (const auto& key : {finding.first_nan, finding.mask, finding.comes_back, finding.earlier})
    calls.want(key);
  for (const CallKey& key : finding.path) calls.want(key);
  for (const Harm& harm : finding.harms) calls.want(harm.call);
}

// The call, or the part of it if it is a fused kernel.
std::optional<Call> origin_of(const NanFinding& finding, const CitedCalls& calls) {
  const KeptEntry* origin = calls.find(finding.origin);
  return origin != nullptr ? std::optional(origin_part(origin->call, finding)) : std::nullopt;
}

std::vector<const FusedOp*> suspects_of(const NanFinding& finding,
                                        const std::optional<Call>& origin) {
  const bool made = finding.cause == NanCause::kComputed || finding.cause == NanCause::kConstant;
  return origin && made ? suspects_in(*origin) : std::vector<const FusedOp*>();
}

// Inductor computes much of the forward pass again in its backward kernels, and inlines an operator
// into each kernel that needs it. So a kernel that has the likeliest suspect of an earlier finding
// is no origin of its own.
void drop_repeated_kernels(std::vector<NanFinding>& findings, const CitedCalls& calls) {
  std::vector<const FusedOp*> reported;
  std::erase_if(findings, [&](const NanFinding& finding) {
    const std::vector<const FusedOp*> suspects = suspects_of(finding, origin_of(finding, calls));
    const auto same_place = [](const FusedOp* left, const FusedOp* right) {
      return left->source.file == right->source.file && left->source.line == right->source.line &&
             left->module == right->module;
    };
    if (std::ranges::find_first_of(suspects, reported, same_place) != suspects.end()) return true;
    if (!suspects.empty()) reported.push_back(suspects.front());
    return false;
  });
}

// An empty finding gives nulls and empty lists.
void write_finding(JsonWriter& json, const NanFinding& finding, const CitedCalls& calls) {
  const bool found = !finding.harms.empty();
  const auto key = found ? std::optional(finding.origin) : std::nullopt;
  json.key("certain").boolean(found && finding.harms.front().certain);
  calls.write(json.key("origin"), key);
  json.key("cause");
  found ? json.string(name_of(finding.cause)) : json.null();
  json.key("explanation");
  const std::optional<Call> origin = found ? origin_of(finding, calls) : std::nullopt;
  origin ? json.string(explain_nan(*origin, finding.cause, finding.mask.has_value())) : json.null();
  write_fused_ops(json.key("suspects"), suspects_of(finding, origin));
  json.key("harms").objects(finding.harms, [&](const Harm& harm) {
    json.key("kind").string(
        name_among(harm.kind, {"backward_root", "gradient", "parameter", "read_out", "raised",
                               "decision", "state", "saved", "returned", "saturated"}));
    json.key("certain").boolean(harm.certain);
    json.key("input").integer_if(harm.tensor != kResultOfCall, harm.tensor);
    calls.write(json.key("call"), harm.call);
  });
  calls.write(json.key("first_nan"), finding.first_nan);
  calls.write(json.key("mask"), finding.mask);
  calls.write(json.key("comes_back"), finding.comes_back);
  calls.write(json.key("earlier"), finding.earlier);
  json.key("path").array(finding.path, [&](const CallKey& step) { calls.write(json, step); });
  json.key("path_omitted").integer(finding.path_omitted);
  json.key("poisoned").objects(finding.poisoned.first, [&](const TensorName& name) {
    json.key("name").string(name.name);
    json.key("kind").string(kind_name(name.kind));
    json.key("model").integer(name.model);
    json.key("shard").boolean(name.shard);
  });
  json.key("poisoned_count").integer(finding.poisoned.count);
  json.key("skipped_steps").integer(finding.skipped_steps);
}

void write_sources(JsonWriter& json, const std::vector<SourceGroup>& sources,
                   const CitedCalls& calls) {
  json.key("sources").objects(sources, [&](const SourceGroup& group) {
    calls.write(json.key("call"), group.first);
    json.key("count").integer(group.count);
    json.key("cause").string(name_of(group.cause));
    json.key("fate").string(
        name_among(group.fate, {"harm", "mask", "skipped", "discarded", "unused"}));
    calls.write(json.key("end"), group.end);
  });
}

}  // namespace

std::string nan_answer(const std::string& path, bool all, Progress& progress) {
  progress.begin_pass(0, 0.6);
  NanFindings found = find_nan(path, progress);
  CitedCalls calls;
  for (NanFinding& finding : found.findings) {
    shorten_path(finding);
    want_calls(finding, calls);
  }
  uint64_t harmless = 0;
  for (const SourceGroup& group : found.sources) {
    if (group.fate != Fate::kHarm) harmless += group.count;
    if (!all) continue;
    calls.want(group.first);
    calls.want(group.end);
  }
  progress.begin_pass(0.6, 1);
  calls.fetch(path, progress);
  drop_repeated_kernels(found.findings, calls);

  return make_answer(found.warnings, [&](JsonWriter& json) {
    const bool any = !found.findings.empty();
    json.key("found").boolean(any);
    write_finding(json, any ? found.findings[0] : NanFinding(), calls);
    json.key("others").open('[');
    for (size_t index = 1; index < found.findings.size(); ++index) {
      json.open('{');
      write_finding(json, found.findings[index], calls);
      json.close('}');
    }
    json.close(']');
    json.key("harmless").integer(harmless);
    json.key("checked").integer(found.checked);
    json.key("unchecked").integer(found.unchecked);
    calls.write_views(json.key("views"));
    const Reader reader(path);
    write_windows(json, reader.windows());
    json.key("trimmed").boolean(reader.trimmed());
    if (all) write_sources(json, found.sources, calls);
  });
}

}  // namespace torchtap::questions
