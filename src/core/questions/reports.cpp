#include "core/questions/reports.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "base/text/json_writer.h"
#include "core/output/json.h"
#include "core/output/text.h"
#include "core/questions/nan/explanation.h"
#include "core/questions/nan/nan.h"
#include "core/reader/value_reader.h"

namespace torchtap::questions {
namespace {

// Of a longer path the two ends are given.
constexpr size_t kPathEndCalls = 12;

template <typename Enum>
std::string_view name_among(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<size_t>(value)];
}

std::string_view name_of(NanCause cause) {
  return name_among(cause, {"computed", "constant", "input_data", "uninitialised", "outside_write",
                            "compiled_region", "collective"});
}

// The calls that a report names, fetched in one more pass.
class Calls {
 public:
  void want(const CallKey& key) { wanted_.insert(key); }
  void fetch(const std::string& path, Progress& progress) {
    found_ = fetch_calls(path, wanted_, progress);
  }

  // Null if --max-size has dropped it meanwhile.
  const KeptEntry* find(const CallKey& key) const {
    const auto found = found_.find(key);
    return found != found_.end() ? &found->second : nullptr;
  }

  void write(JsonWriter& json, const std::optional<CallKey>& key) const {
    const KeptEntry* call = key ? find(*key) : nullptr;
    call != nullptr ? write_call(json, call->entry) : json.null();
  }

 private:
  std::set<CallKey> wanted_;
  std::map<CallKey, KeptEntry> found_;
};

void write_warnings(JsonWriter& json, const std::vector<std::string>& warnings) {
  json.key("warnings").open('[');
  for (const std::string& warning : warnings) json.string(warning);
  json.close(']');
}

void write_why_node(JsonWriter& json, const WhyTree& tree, const WhyNode& node) {
  json.key("tensor").integer(node.tensor);
  json.key("kind").string(
      name_among(node.kind, {"produced", "view", "written", "outside", "repeated", "deeper"}));
  json.key("call");
  node.call ? write_call(json, node.call->entry) : json.null();
  json.key("inputs").open('[');
  for (const size_t input : node.inputs) {
    json.open('{');
    write_why_node(json, tree, tree.nodes[input]);
    json.close('}');
  }
  json.close(']');
}

void write_verdict(JsonWriter& json, const NanVerdict* verdict, size_t omitted,
                   const Calls& calls) {
  const NanVerdict none;
  const NanVerdict& found = verdict != nullptr ? *verdict : none;
  const KeptEntry* origin = verdict != nullptr ? calls.find(found.origin) : nullptr;
  json.key("found").boolean(verdict != nullptr);
  calls.write(json.key("origin"), verdict != nullptr ? std::optional(found.origin) : std::nullopt);
  json.key("cause").string_if(verdict != nullptr ? OptionalText(name_of(found.cause))
                                                 : std::nullopt);
  json.key("explanation");
  origin != nullptr ? json.string(explain_nan(origin->call, found.cause, found.mask.has_value()))
                    : json.null();
  json.key("harms").open('[');
  for (const Harm& harm : found.harms) {
    json.open('{');
    json.key("kind").string(
        name_among(harm.kind, {"backward_root", "gradient", "parameter", "read_out"}));
    json.key("input").integer_if(harm.tensor != kItsResult, harm.tensor);
    calls.write(json.key("call"), harm.call);
    json.close('}');
  }
  json.close(']');
  calls.write(json.key("first_nan"), found.first_nan);
  calls.write(json.key("mask"), found.mask);
  json.key("path").open('[');
  for (const CallKey& key : found.path) calls.write(json, key);
  json.close(']');
  json.key("path_omitted").integer(omitted);
}

void write_changed_arguments(JsonWriter& json, const KeptEntry& a, const KeptEntry& b) {
  ValueReader left(a.call.arguments->values);
  ValueReader right(b.call.arguments->values);
  for (const Parameter& parameter : b.call.op().parameters) {
    if (left.done()) break;
    size_t tensors = 0;
    const Words first = left.skip(tensors);
    const Words second = right.skip(tensors);
    const std::array texts{value_text(a.call, first), value_text(b.call, second)};
    if (texts[0] == texts[1]) continue;
    json.open('{');
    json.key("name").string(parameter.name);
    json.key("a").string(texts[0]);
    json.key("b").string(texts[1]);
    json.close('}');
  }
}

class DiffReport {
 public:
  DiffReport(std::string& out, const DiffAnswer& answer) : json_(out), answer_(answer) {}

  void fetch(const std::array<RunChoice, 2>& runs, Progress& progress) {
    const auto want = [this](const RunCall& call) { calls_[call.run].want(call.key); };
    for (const ExtraCalls& extra : answer_.extras) want(extra.first);
    for (const AlignedCalls& row : answer_.aligned) {
      for (const size_t run : {0, 1}) {
        if (const auto& key = row.calls[run]) want({run, *key});
      }
    }
    if (const auto& difference = answer_.difference) {
      want(difference->first);
      std::ranges::for_each(difference->causes, want);
      for (size_t run = 0; difference->pair && run < 2; ++run)
        want({run, (*difference->pair)[run]});
    }
    for (const size_t run : {0, 1}) {
      progress.begin_pass(run == 0 ? 0.8 : 0.9, run == 0 ? 0.9 : 1);
      calls_[run].fetch(runs[run].path, progress);
    }
  }

  void write() {
    json_.open('{');
    json_.key("identical").boolean(!answer_.difference);
    write_difference();
    json_.key("compared").string(answer_.values ? "values" : "structure");
    json_.key("matched").integer(answer_.matched);
    json_.key("unchecked").integer(answer_.unchecked);
    json_.key("only_in_a").integer(answer_.extra_calls[0]);
    json_.key("only_in_b").integer(answer_.extra_calls[1]);
    json_.key("extras").open('[');
    for (const ExtraCalls& extra : answer_.extras) write_run_call(extra.first, extra.count);
    json_.close(']');
    json_.key("growth").open('[');
    for (const ModuleGrowth& row : answer_.growth) write_growth(row);
    json_.close(']');
    if (!answer_.aligned.empty()) write_aligned();
    write_warnings(json_, answer_.warnings);
    json_.close('}');
  }

 private:
  static std::string_view run_name(size_t run) { return run == 0 ? "a" : "b"; }

  void write_difference() {
    const Difference none;
    const bool found = answer_.difference.has_value();
    const Difference& difference = answer_.difference ? *answer_.difference : none;
    const auto text_if_found = [&](std::string_view text) {
      found ? json_.string(text) : json_.null();
    };
    calls_[difference.first.run].write(json_.key("first"),
                                       found ? std::optional(difference.first.key) : std::nullopt);
    json_.key("run");
    text_if_found(run_name(difference.first.run));
    json_.key("kind");
    text_if_found(
        name_among(difference.kind, {"inputs", "arguments", "random_state", "dtype", "result",
                                     "uninitialised", "extra_write", "structure"}));
    std::array<const KeptEntry*, 2> pair{};
    for (const size_t run : {0, 1}) {
      if (difference.pair) pair[run] = calls_[run].find((*difference.pair)[run]);
      json_.key(run_name(run));
      pair[run] != nullptr ? write_call(json_, pair[run]->entry) : json_.null();
    }
    json_.key("arguments").open('[');
    if (pair[0] != nullptr && pair[1] != nullptr)
      write_changed_arguments(json_, *pair[0], *pair[1]);
    json_.close(']');
    json_.key("causes").open('[');
    for (const RunCall& cause : difference.causes) write_run_call(cause, {});
    json_.close(']');
  }

  void write_run_call(const RunCall& call, std::optional<uint64_t> count) {
    json_.open('{');
    json_.key("run").string(run_name(call.run));
    if (count) json_.key("count").integer(*count);
    calls_[call.run].write(json_.key("call"), call.key);
    json_.close('}');
  }

  void write_aligned() {
    json_.key("aligned").open('[');
    for (const AlignedCalls& row : answer_.aligned) {
      json_.open('{');
      for (const size_t run : {0, 1}) calls_[run].write(json_.key(run_name(run)), row.calls[run]);
      json_.key("differ").boolean(row.differ);
      json_.close('}');
    }
    json_.close(']');
  }

  void write_growth(const ModuleGrowth& row) {
    json_.open('{');
    json_.key("module").string_if(row.module);
    json_.key("phase").string(phase_name(row.phase));
    json_.key("calls").integer(row.calls);
    json_.key("differing").integer(row.differing);
    json_.key("first").real(row.first);
    json_.key("largest").real(row.largest);
    json_.close('}');
  }

  JsonWriter json_;
  const DiffAnswer& answer_;
  std::array<Calls, 2> calls_;
};

}  // namespace

std::string why_report(const WhyTree& tree) {
  std::string out;
  JsonWriter json(out);
  json.open('{');
  write_why_node(json, tree, tree.nodes.front());
  write_warnings(json, tree.warnings);
  json.close('}');
  return out;
}

std::string nan_report(const std::string& path, bool all, Progress& progress) {
  progress.begin_pass(0, 0.6);
  NanAnswer answer = find_nan(path, progress);
  Calls calls;
  size_t omitted = 0;
  if (auto& verdict = answer.verdict) {
    std::vector<CallKey>& way = verdict->path;
    omitted = way.size() - std::min(way.size(), 2 * kPathEndCalls);
    if (omitted != 0) way.erase(way.begin() + kPathEndCalls, way.end() - kPathEndCalls);
    for (const CallKey& key : way) calls.want(key);
    for (const Harm& harm : verdict->harms) calls.want(harm.call);
    for (const auto& key : {verdict->first_nan, verdict->mask})
      calls.want(key.value_or(verdict->origin));
    calls.want(verdict->origin);
  }
  uint64_t harmless = 0;
  for (const SourceGroup& group : answer.sources) {
    if (group.fate != Fate::kHarm) harmless += group.count;
    if (!all) continue;
    calls.want(group.first);
    calls.want(group.end);
  }
  progress.begin_pass(0.6, 1);
  calls.fetch(path, progress);

  std::string out;
  JsonWriter json(out);
  json.open('{');
  write_verdict(json, answer.verdict ? &*answer.verdict : nullptr, omitted, calls);
  json.key("harmless").integer(harmless);
  json.key("checked").integer(answer.checked);
  json.key("unchecked").integer(answer.unchecked);
  if (all) {
    json.key("sources").open('[');
    for (const SourceGroup& group : answer.sources) {
      json.open('{');
      calls.write(json.key("call"), group.first);
      json.key("count").integer(group.count);
      json.key("cause").string(name_of(group.cause));
      json.key("fate").string(
          name_among(group.fate, {"harm", "mask", "skipped", "discarded", "unused"}));
      calls.write(json.key("end"), group.end);
      json.close('}');
    }
    json.close(']');
  }
  write_warnings(json, answer.warnings);
  json.close('}');
  return out;
}

std::string diff_report(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                        bool aligned, Progress& progress) {
  DiffAnswer answer = compare_runs(runs, tolerance, progress);
  if (!aligned) answer.aligned.clear();
  std::string out;
  DiffReport report(out, answer);
  report.fetch(runs, progress);
  report.write();
  return out;
}

}  // namespace torchtap::questions
