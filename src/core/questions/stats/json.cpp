#include <algorithm>
#include <functional>

#include "core/model/steps.h"
#include "core/output/source_text.h"
#include "core/questions/answer.h"
#include "core/questions/stats/stats.h"

namespace torchtap::questions {
namespace {

void write_commonest_first(JsonWriter& json, const CallCounts& counts) {
  using Count = std::pair<std::string_view, uint64_t>;
  std::vector<Count> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), &Count::second);
  json.open('{');
  for (const auto& [name, count] : sorted) json.key(name).integer(count);
  json.close('}');
}

void write_user_line(JsonWriter& json, const UserLine& user) {
  json.key("user_file").string_if(user.file);
  json.key("user_line").integer_if(user.line != 0, user.line);
}

void write_stats_row(JsonWriter& json, const StatsRow& row, GroupBy by) {
  if (by != GroupBy::kStep) {
    json.key(name_among(by, {"op", "api", "module", "file", "phase", "class"}));
    json.string_if(row.key.name);
  }
  if (by == GroupBy::kOp) {
    json.key("overload").string(row.key.overload);
  } else {
    json.key("name").string_if(row.key.name);
    json.key("line").integer_if(row.key.line != 0, row.key.line);
    json.key("module_class").string_if(by == GroupBy::kClass ? row.key.name : row.key.module_class);
    json.key("root_class").string_if(row.key.root_class);
    write_user_line(json, row.key.user);
    json.key("step").integer_if(row.key.step);
    json.key("label").string(row.label);
    json.key("depth").integer(row.depth);
  }
  json.key("calls").integer(row.calls);
  json.key("raised").integer(row.raised);
  json.key("interrupted").integer(row.interrupted);
  write_commonest_first(json.key("errors"), row.errors);
  json.key("self_ns").integer(row.self_ns);
  json.key("total_ns").integer(row.total_ns);
  json.key("flops").integer(row.cost.flops);
  json.key("bytes").integer(row.cost.bytes);
  if (by == GroupBy::kOp) {
    write_commonest_first(json.key("dtypes"), row.dtypes);
    write_commonest_first(json.key("shapes"), row.shapes);
    json.key("other_shapes").integer(row.other_shapes);
  } else {
    write_commonest_first(json.key("ops"), row.ops);
    json.key("callers").objects(row.callers,
                                [&](const StatsRow& caller) { write_stats_row(json, caller, by); });
  }
}

void write_waste(JsonWriter& json, const Waste& row) {
  json.key("kind").string(name_among(
      row.kind, {"none", "repeated_cast", "repeated_copy", "host_read", "float64_promotion"}));
  json.key("file").string_if(row.file);
  json.key("line").integer_if(row.line != 0, row.line);
  json.key("op").string(row.op);
  json.key("overload").string(row.overload);
  json.key("calls").integer(row.calls);
  json.key("total_ns").integer(row.total_ns);
  json.key("bytes").integer(row.bytes);
  json.key("api").string_if(row.api);
  json.key("module").string_if(row.module);
  json.key("types").string(row.types);
  write_user_line(json, row.user);
  json.key("label").string(row.label);
  write_commonest_first(json.key("tensors"), row.tensors);
  json.key("callers").objects(row.callers, [&](const Waste& caller) { write_waste(json, caller); });
}

void write_collective_totals(JsonWriter& json, const CollectiveTotals& row) {
  json.key("op").string(row.op);
  json.key("group").string(row.group);
  json.key("ranks").integers(row.ranks);
  json.key("calls").integer(row.calls);
  json.key("completed").integer(row.completed);
  json.key("failed").integer(row.failed);
  json.key("pending").integer(row.pending);
  json.key("completion_ns").integer(row.completion_ns);
}

std::string exception_label(const ProcessException& exception) {
  Origin origin;
  if (!exception.file.empty()) origin.file = exception.file;
  origin.line = exception.line;
  // An exception does not say where its file's package starts, but such a path shows it.
  if (const OptionalText file = package_file(origin)) {
    origin.package_start = exception.file.size() - file->size();
  }
  if (!exception.user_file.empty()) origin.user = {exception.user_file, exception.user_line};
  return source_text(origin);
}

void write_process_exceptions(JsonWriter& json, const std::vector<ProcessSummary>& processes) {
  const auto text_if_any = [&](std::string_view key, std::string_view text) {
    json.key(key).string_if(text.empty() ? OptionalText() : text);
  };
  json.open('[');
  for (const ProcessSummary& process : processes) {
    if (!process.exception) continue;
    const ProcessException& exception = *process.exception;
    json.open('{');
    json.key("pid").integer(process.info.pid);
    json.key("rank").integer_if(process.info.rank >= 0, process.info.rank);
    json.key("type").string(exception.type);
    json.key("message").string(exception.message);
    text_if_any("file", exception.file);
    json.key("line").integer_if(exception.line != 0, exception.line);
    text_if_any("user_file", exception.user_file);
    json.key("user_line").integer_if(exception.user_line != 0, exception.user_line);
    json.key("label").string(exception_label(exception));
    json.close('}');
  }
  json.close(']');
}

}  // namespace

std::string stats_answer(const std::string& path, const StatsRequest& request, Progress& progress) {
  const Stats stats = total_calls(path, request, progress);
  return make_answer(stats.warnings, [&](JsonWriter& json) {
    json.key("level").string(name_among(request.level, {"call", "op", "all"}));
    json.key("by").string(
        name_among(request.by, {"op", "api", "module", "line", "phase", "class", "step"}));
    json.key("tree").boolean(request.tree);
    json.key("calls").integer(stats.calls);
    json.key("flops").integer(stats.cost.flops);
    json.key("bytes").integer(stats.cost.bytes);
    json.key("setup").boolean(request.setup);
    json.key("setup_calls").integer_if(stats.setup_calls);
    write_windows(json, stats.windows);
    json.key("steps").array(consecutive_runs(stats.steps),
                            [&](const auto& run) { json.integers(run); });
    json.key("after_steps").integer_if(stats.epilogue);
    json.key("rows").objects(stats.rows,
                             [&](const StatsRow& row) { write_stats_row(json, row, request.by); });
    json.key("waste").objects(stats.waste, [&](const Waste& row) { write_waste(json, row); });
    json.key("collectives").objects(stats.collectives, [&](const CollectiveTotals& row) {
      write_collective_totals(json, row);
    });
    write_process_exceptions(json.key("exceptions"), stats.processes);
    json.key("complete").boolean(stats.warnings.empty());
  });
}

}  // namespace torchtap::questions
