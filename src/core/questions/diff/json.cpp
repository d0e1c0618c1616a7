#include "core/output/json.h"
#include "core/model/kernels.h"
#include "core/output/text.h"
#include "core/questions/answer.h"
#include "core/questions/diff/diff.h"

namespace torchtap::questions {
namespace {

void write_changed_arguments(JsonWriter& json, const Call& a, const Call& b) {
  const std::array both{arguments_of(a), arguments_of(b)};
  for (size_t index = 0; index < std::min(both[0].size(), both[1].size()); ++index) {
    const std::array texts{value_text(a, both[0][index].words),
                           value_text(b, both[1][index].words)};
    if (texts[0] == texts[1]) continue;
    json.open('{');
    json.key("name").string(both[1][index].parameter->name);
    json.key("a").string(texts[0]);
    json.key("b").string(texts[1]);
    json.close('}');
  }
}

void write_growth(JsonWriter& json, const ModuleGrowth& row) {
  json.key("module").string_if(row.module);
  json.key("phase").string(phase_name(row.phase));
  json.key("calls").integer(row.calls);
  json.key("differing").integer(row.differing);
  json.key("first").real(row.first);
  json.key("largest").real(row.largest);
}

void write_name(JsonWriter& json, const SharedName& name) {
  json.key("tensor").string_if(name ? OptionalText(name->name) : std::nullopt);
  json.key("parameter").string_if(name ? OptionalText(name->owner()) : std::nullopt);
}

class DiffWriter {
 public:
  explicit DiffWriter(const DiffFindings& found) : found_(found) {}

  void fetch(const std::array<RunChoice, 2>& runs, Progress& progress) {
    const auto want = [this](const RunCall& call) { calls_[call.run].want(call.key); };
    for (const ExtraCalls& extra : found_.extras) want(extra.first);
    if (const auto& difference = found_.difference) {
      want(difference->first);
      for (const RunCall& cause : difference->causes) want(cause);
      if (difference->output) want(difference->output->call);
    }
    if (found_.replicas && found_.replicas->difference) want(found_.replicas->difference->first);
    for (const Rewrite& rewrite : found_.rewrites) {
      want({1, rewrite.rejoined});
      for (const size_t run : {0, 1}) calls_[run].want(rewrite.first[run]);
    }
    for (const size_t run : {0, 1}) {
      if (found_.difference) calls_[run].want(found_.difference->pair[run]);
      for (const AlignedCalls& row : found_.aligned) calls_[run].want(row.calls[run]);
      progress.begin_pass(run == 0 ? 0.8 : 0.9, run == 0 ? 0.9 : 1);
      calls_[run].fetch(runs[run].path, progress);
    }
  }

  void operator()(JsonWriter& json) const {
    json.key("identical").boolean(!found_.difference);
    write_difference(json);
    json.key("compared").string(found_.values ? "values" : "structure");
    json.key("matched").integer(found_.matched);
    json.key("differing").integer(found_.differing);
    json.key("outputs").integer(found_.outputs);
    json.key("summaries").boolean(found_.summaries);
    json.key("blind_to_order").boolean(found_.blind_to_order);
    json.key("unchecked").integer(found_.unchecked);
    json.key("only_in_a").integer(found_.extra_calls[0]);
    json.key("only_in_b").integer(found_.extra_calls[1]);
    json.key("extras").array(found_.extras, [&](const ExtraCalls& extra) {
      write_run_call(json, extra.first, extra.count);
    });
    json.key("rewrites").objects(found_.rewrites, [&](const Rewrite& rewrite) {
      write_pair(json, rewrite.first, false);
      calls_[1].write(json.key("rejoined"), rewrite.rejoined);
      json.key("count").integer(rewrite.count);
    });
    json.key("settings").objects(found_.settings, [&](const ChangedSetting& setting) {
      json.key("name").string(setting.name);
      for (const size_t run : {0, 1}) json.key(run_name(run)).string(setting.values[run]);
    });
    json.key("exception_in_a").string_if(found_.exceptions[0]);
    json.key("exception_in_b").string_if(found_.exceptions[1]);
    write_replicas(json.key("replicas"));
    json.key("growth").objects(found_.growth,
                               [&](const ModuleGrowth& row) { write_growth(json, row); });
    json.key("filtered").boolean(found_.filtered);
    json.key("steps").array(found_.steps, [&](const StepRange& steps) { json.integers(steps); });
    json.key("pairing").string_if(
        found_.pairing
            ? std::optional(name_among(*found_.pairing, {"windows", "trimmed", "resumed", "given"}))
            : std::nullopt);
    json.key("step_offset").integer(found_.step_offset);
    json.key("compiled_run")
        .string_if(found_.compiled_run ? OptionalText(run_name(*found_.compiled_run))
                                       : std::nullopt);
    json.key("undecided").integer(found_.undecided);
    json.key("largest_rounding").real(found_.largest_rounding);
    calls_[0].write_views(json.key("views_in_a"));
    calls_[1].write_views(json.key("views_in_b"));
    if (found_.aligned.empty()) return;
    json.key("aligned").objects(found_.aligned, [&](const AlignedCalls& row) {
      write_pair(json, row.calls, true);
      json.key("differ").boolean(row.differ);
    });
  }

 private:
  static std::string_view run_name(size_t run) { return run == 0 ? "a" : "b"; }

  void write_pair(JsonWriter& json, const CallPair& pair, bool briefly) const {
    for (const size_t run : {0, 1}) calls_[run].write(json.key(run_name(run)), pair[run], briefly);
  }

  void write_difference(JsonWriter& json) const {
    const Difference difference = found_.difference.value_or(Difference());
    if (found_.difference) {
      calls_[difference.first.run].write(json.key("first"), difference.first.key);
      json.key("run").string(run_name(difference.first.run));
      json.key("kind").string(
          name_among(difference.kind,
                     {"inputs", "arguments", "random_state", "dtype", "result", "uninitialised",
                      "extra_write", "structure", "extra_call", "replicas", "no_match"}));
    } else {
      for (const char* key : {"first", "run", "kind"}) json.key(key).null();
    }
    write_name(json, difference.name);
    write_output(json.key("reaches"), difference.output);
    write_pair(json, difference.pair, false);
    json.key("arguments").open('[');
    const KeptEntry* a = calls_[0].find(difference.pair[0]);
    const KeptEntry* b = calls_[1].find(difference.pair[1]);
    if (a != nullptr && b != nullptr && !found_.compiled_run) {
      write_changed_arguments(json, a->call, b->call);
    }
    json.close(']');
    const KeptEntry* first = calls_[difference.first.run].find(difference.first.key);
    const bool has_suspects = first != nullptr && difference.kind == DifferenceKind::kNoMatch;
    write_fused_ops(json.key("suspects"), has_suspects ? fused_ops(first->call, difference.part)
                                                       : std::vector<const FusedOp*>());
    json.key("causes").array(difference.causes,
                             [&](const RunCall& cause) { write_run_call(json, cause, {}); });
  }

  void write_output(JsonWriter& json, const std::optional<Output>& output) const {
    if (!output) return json.null();
    json.open('{');
    json.key("kind").string(
        name_among(output->kind, {"read_out", "saved", "returned", "sent", "loss", "parameter"}));
    json.key("run").string(run_name(output->call.run));
    calls_[output->call.run].write(json.key("call"), output->call.key);
    write_name(json, output->name);
    json.close('}');
  }

  void write_replicas(JsonWriter& json) const {
    if (!found_.replicas) return json.null();
    const ReplicaFindings& replicas = *found_.replicas;
    const std::optional<Difference>& difference = replicas.difference;
    json.open('{');
    json.key("in_sync").boolean(!difference);
    json.key("ranks").integers(replicas.ranks);
    json.key("compared_ranks").integer(replicas.compared_ranks);
    json.key("steps").integer(replicas.steps);
    json.key("parameters").integer(replicas.parameters);
    json.key("step").integer_if(difference.has_value(), replicas.step);
    json.key("differing").integer(replicas.differing);
    json.key("from_start").boolean(replicas.from_start);
    write_name(json, difference ? difference->name : nullptr);
    calls_[1].write(json.key("call"),
                    difference ? std::optional(difference->first.key) : std::nullopt);
    json.close('}');
  }

  void write_run_call(JsonWriter& json, const RunCall& call, std::optional<uint64_t> count) const {
    json.open('{');
    json.key("run").string(run_name(call.run));
    if (count) json.key("count").integer(*count);
    calls_[call.run].write(json.key("call"), call.key);
    json.close('}');
  }

  const DiffFindings& found_;
  std::array<CitedCalls, 2> calls_;
};

}  // namespace

std::string diff_answer(const std::array<RunChoice, 2>& runs, const DiffOptions& options,
                        Progress& progress) {
  const DiffFindings found = compare_runs(runs, options, progress);
  DiffWriter writer(found);
  writer.fetch(runs, progress);
  return make_answer(found.warnings, writer);
}

}  // namespace torchtap::questions
