#include <algorithm>

#include "core/questions/answer.h"
#include "core/questions/nan/explanation.h"
#include "core/questions/nan/nan.h"

namespace torchtap::questions {
namespace {

// Of a longer path, only this many calls at each end are listed.
constexpr size_t kPathEndCalls = 12;

std::string_view name_of(NanCause cause) {
  return name_among(cause, {"computed", "constant", "input_data", "uninitialised", "outside_write",
                            "compiled_region", "collective", "before_window"});
}

void write_verdict(JsonWriter& json, const NanVerdict& verdict, const CitedCalls& calls) {
  json.key("found").boolean(verdict.origin.has_value());
  calls.write(json.key("origin"), verdict.origin);
  json.key("cause");
  verdict.origin ? json.string(name_of(verdict.cause)) : json.null();
  json.key("explanation");
  const KeptEntry* origin = calls.find(verdict.origin);
  origin != nullptr
      ? json.string(explain_nan(origin->call, verdict.cause, verdict.mask.has_value()))
      : json.null();
  json.key("harms").objects(verdict.harms, [&](const Harm& harm) {
    json.key("kind").string(
        name_among(harm.kind, {"backward_root", "gradient", "parameter", "read_out"}));
    json.key("input").integer_if(harm.tensor != kResultOfCall, harm.tensor);
    calls.write(json.key("call"), harm.call);
  });
  calls.write(json.key("first_nan"), verdict.first_nan);
  calls.write(json.key("mask"), verdict.mask);
  json.key("path").array(verdict.path, [&](const CallKey& key) { calls.write(json, key); });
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
  NanVerdict& verdict = found.verdict;
  const size_t omitted = verdict.path.size() - std::min(verdict.path.size(), 2 * kPathEndCalls);
  if (omitted != 0) {
    verdict.path.erase(verdict.path.begin() + kPathEndCalls, verdict.path.end() - kPathEndCalls);
  }

  CitedCalls calls;
  for (const auto& key : {verdict.origin, verdict.first_nan, verdict.mask}) calls.want(key);
  for (const CallKey& key : verdict.path) calls.want(key);
  for (const Harm& harm : verdict.harms) calls.want(harm.call);
  uint64_t harmless = 0;
  for (const SourceGroup& group : found.sources) {
    if (group.fate != Fate::kHarm) harmless += group.count;
    if (!all) continue;
    calls.want(group.first);
    calls.want(group.end);
  }
  progress.begin_pass(0.6, 1);
  calls.fetch(path, progress);

  return make_answer(found.warnings, [&](JsonWriter& json) {
    write_verdict(json, verdict, calls);
    json.key("path_omitted").integer(omitted);
    json.key("harmless").integer(harmless);
    json.key("checked").integer(found.checked);
    json.key("unchecked").integer(found.unchecked);
    calls.write_views(json.key("views"));
    write_windows(json, Reader(path).windows());
    if (all) write_sources(json, found.sources, calls);
  });
}

}  // namespace torchtap::questions
