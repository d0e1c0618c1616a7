// Calls with the same signature and origin add to the same counters. So the counters are looked up
// once for each such pair, and a call costs only a few additions.
#include "core/questions/stats/table.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/model/kernels.h"
#include "core/model/module_path.h"
#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"
#include "format/value_reader.h"

namespace torchtap::questions {
namespace {

// A program with dynamic shapes can have a new shape in every call, and a new message too.
constexpr size_t kMaxShapesPerOp = 10'000;
constexpr size_t kMaxShapeBytes = size_t{32} << 20;
constexpr size_t kMaxErrorsPerRow = 10;

GroupKey group_of(const Call& call, const Origin& origin, GroupBy by) {
  GroupKey key;
  switch (by) {
    case GroupBy::kOp:
      key.name = call.op().name;
      key.overload = call.op().overload;
      break;
    case GroupBy::kApi:
      key.name = origin.api;
      break;
    case GroupBy::kModule:
      key.name = origin.module;
      key.module_class = origin.module_class;
      key.root_class = origin.root_class;
      break;
    case GroupBy::kLine:
      key.name = origin.file;
      key.line = origin.line;
      key.user = UserLine::of(origin);
      break;
    case GroupBy::kPhase:
      key.name = phase_name(call.phase());
      break;
    case GroupBy::kClass:
      key.name = origin.module_class;
      break;
    case GroupBy::kStep:
      if (!call.setup) key.step = call.context.step;
      key.name = call.setup ? "setup" : std::to_string(call.context.step);
      break;
  }
  return key;
}

std::string label_of(const GroupKey& key, const Origin& origin, GroupBy by) {
  if (by == GroupBy::kOp || !key.name) return {};
  if (by == GroupBy::kLine) return source_text(origin);
  if (by != GroupBy::kModule) return *key.name;
  const std::string path = shown_path(*key.name);
  const std::string kind = key.module_class.value_or("");
  return path.empty() ? kind + " (root)" : path + " (" + kind + ")";
}

void note_exception(StatsRow& row, const Call& call) {
  ++(call.failed() ? row.raised : row.interrupted);
  if (!call.failed() || !call.error || call.error->type.empty()) return;
  count_under(row.errors, call.error->type + ": " + call.error->message, 1, kMaxErrorsPerRow);
}

}  // namespace

void StatsRow::add(const StatsRow& other) {
  calls += other.calls;
  raised += other.raised;
  interrupted += other.interrupted;
  total_ns += other.total_ns;
  self_ns += other.self_ns;
  cost += other.cost;
  for (const auto& [op, count] : other.ops) ops[op] += count;
  for (const auto& [text, count] : other.errors) count_under(errors, text, count, kMaxErrorsPerRow);
}

void StatsTable::add(const Call& call, const Cost& cost) {
  Counters& counters = counters_.get(cache_key(call), [&] { return counters_of(call); });
  ++*counters.detail;
  if (by_ == GroupBy::kOp) {
    if (!call.finished() || call.results->serial != counters.results_serial) {
      find_dtypes(call, counters);
    }
    for (uint64_t* calls : counters.dtypes) ++*calls;
  }
  StatsRow& row = *counters.row;
  ++row.calls;
  row.total_ns += call.duration_ns;
  row.self_ns += call.self_ns(level_);
  row.cost += cost;
  if (call.raised()) note_exception(row, call);
}

uint64_t StatsTable::cache_key(const Call& call) const {
  if (by_ == GroupBy::kOp) return call.arguments->serial;
  const uint64_t group = by_ == GroupBy::kPhase  ? static_cast<uint64_t>(call.phase())
                         : by_ != GroupBy::kStep ? call.origin().serial
                         : call.setup            ? UINT64_MAX
                                                 : call.context.step;
  return mix(group, call.arguments->serial) | uint64_t{1} << 63;
}

StatsTable::Counters StatsTable::counters_of(const Call& call) {
  const std::optional<Origin> counted = counted_origin(call.origin());
  const Origin& origin = counted ? *counted : call.origin();
  const GroupKey key = group_of(call, origin, by_);
  StatsRow& row = rows_[key];
  if (row.calls == 0) {
    row.key = key;
    row.label = label_of(key, origin, by_);
  }
  if (by_ != GroupBy::kOp) return {&row, &row.ops[call.op().dotted_name]};

  std::string shapes;
  for_each_tensor(call.arguments->values, [&](const Value& tensor) {
    if (!shapes.empty()) shapes += ", ";
    append_tensor_type(shapes, tensor, call.header());
  });
  const auto known = row.shapes.find(shapes);
  if (known != row.shapes.end()) return {&row, &known->second};
  if (row.shapes.size() >= kMaxShapesPerOp || shape_bytes_ >= kMaxShapeBytes) {
    return {&row, &row.other_shapes};
  }
  shape_bytes_ += shapes.size() + sizeof(*known) + 4 * sizeof(void*);
  return {&row, &row.shapes[shapes]};
}

void StatsTable::find_dtypes(const Call& call, Counters& counters) {
  counters.dtypes.clear();
  const auto add = [&](const Value& tensor) {
    const std::string dtype(call.header().dtypes[tensor.tensor().dtype]);
    uint64_t* calls = &counters.row->dtypes[dtype];
    if (std::ranges::count(counters.dtypes, calls) == 0) counters.dtypes.push_back(calls);
  };
  for_each_tensor(call.arguments->values, add);
  if (call.finished()) for_each_tensor(call.results->values, add);
  counters.results_serial = call.finished() ? call.results->serial : 0;
}

std::vector<StatsRow> StatsTable::take_rows() {
  std::vector<StatsRow> rows;
  rows.reserve(rows_.size());
  for (auto& [key, row] : rows_) rows.push_back(std::move(row));
  if (by_ != GroupBy::kStep) std::ranges::stable_sort(rows, std::greater(), &StatsRow::self_ns);
  return rows;
}

std::vector<StatsRow> join_callers(std::vector<StatsRow> rows) {
  std::vector<StatsRow> joined;
  std::map<std::pair<std::optional<std::string>, uint32_t>, size_t> places;
  for (StatsRow& row : rows) {
    const auto [place, added] = places.try_emplace({row.key.name, row.key.line}, joined.size());
    if (added) joined.push_back({row.key, row.label});
    joined[place->second].add(row);
    joined[place->second].callers.push_back(std::move(row));
  }
  for (StatsRow& row : joined) {
    if (row.callers.size() == 1) row.callers.clear();
  }
  std::ranges::stable_sort(joined, std::greater(), &StatsRow::self_ns);
  return joined;
}

}  // namespace torchtap::questions
