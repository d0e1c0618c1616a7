#include <algorithm>
#include <functional>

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

void write_stats_row(JsonWriter& json, const StatsRow& row, GroupBy by) {
  json.key(name_among(by, {"op", "api", "module", "file", "phase"})).string_if(row.key.name);
  if (by == GroupBy::kOp) {
    json.key("overload").string(row.key.overload);
  } else {
    json.key("name").string_if(row.key.name);
    json.key("line").integer_if(row.key.line != 0, row.key.line);
    json.key("module_class").string_if(row.key.module_class);
    json.key("root_class").string_if(row.key.root_class);
  }
  json.key("calls").integer(row.calls);
  json.key("raised").integer(row.raised);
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
}

}  // namespace

std::string stats_answer(const std::string& path, const StatsRequest& request, Progress& progress) {
  const Stats stats = total_calls(path, request, progress);
  uint64_t calls = 0;
  Cost cost;
  for (const StatsRow& row : stats.rows) {
    calls += row.calls;
    cost += row.cost;
  }
  return make_answer(stats.warnings, [&](JsonWriter& json) {
    json.key("level").string(name_among(request.level, {"call", "op", "all"}));
    json.key("by").string(name_among(request.by, {"op", "api", "module", "line", "phase"}));
    json.key("calls").integer(calls);
    json.key("flops").integer(cost.flops);
    json.key("bytes").integer(cost.bytes);
    json.key("rows").objects(stats.rows,
                             [&](const StatsRow& row) { write_stats_row(json, row, request.by); });
    json.key("waste").objects(stats.waste, [&](const Waste& row) { write_waste(json, row); });
    json.key("complete").boolean(stats.warnings.empty());
  });
}

}  // namespace torchtap::questions
