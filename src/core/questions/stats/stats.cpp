// Calls with the same signature and origin add to the same counters. So the counters are looked up
// once for each such pair, and a call costs only a few additions.
#include "core/questions/stats/stats.h"

#include <algorithm>
#include <functional>

#include "core/reader/tensor_text.h"
#include "core/reader/value_reader.h"

namespace torchtap::questions {
namespace {

// A program with dynamic shapes can have a new shape in every call.
constexpr size_t kMaxShapesPerOp = 10'000;
constexpr size_t kMaxShapeBytes = size_t{32} << 20;

GroupKey group_of(const Call& call, GroupBy by) {
  const Origin& origin = call.origin();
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
      break;
    case GroupBy::kPhase:
      key.name = phase_name(call.phase());
      break;
  }
  return key;
}

class StatsTable {
 public:
  explicit StatsTable(GroupBy by) : by_(by) {}

  // Counts the call under its shapes and dtypes, or its operator, and returns its row.
  StatsRow& count(const Call& call) {
    uint64_t key = call.arguments->serial;
    if (by_ != GroupBy::kOp) {
      const auto phase = static_cast<uint64_t>(call.phase());
      key = mix(by_ == GroupBy::kPhase ? phase : call.origin().serial, key) | uint64_t{1} << 63;
    }
    Counters& counters = counters_.get(key, [&] { return counters_of(call); });
    ++*counters.detail;
    if (by_ == GroupBy::kOp) {
      if (!call.finished() || call.results->serial != counters.results_serial) {
        find_dtypes(call, counters);
      }
      for (uint64_t* calls : counters.dtypes) ++*calls;
    }
    return *counters.row;
  }

  std::vector<StatsRow> take_rows() {
    std::vector<StatsRow> rows;
    rows.reserve(rows_.size());
    for (auto& [key, row] : rows_) rows.push_back(std::move(row));
    std::ranges::stable_sort(rows, std::greater(), &StatsRow::self_ns);
    return rows;
  }

 private:
  struct Counters {
    StatsRow* row = nullptr;
    uint64_t* detail = nullptr;  // In the row's `shapes` or `ops`.
    uint64_t results_serial = 0;
    std::vector<uint64_t*> dtypes;  // For the arguments, and the results that were seen last.
  };

  Counters counters_of(const Call& call) {
    const GroupKey key = group_of(call, by_);
    StatsRow& row = rows_[key];
    if (row.calls == 0) row.key = key;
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

  static void find_dtypes(const Call& call, Counters& counters) {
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

  GroupBy by_;
  std::map<GroupKey, StatsRow> rows_;
  SignatureCache<Counters> counters_;
  size_t shape_bytes_ = 0;
};

}  // namespace

Stats total_calls(const std::string& path, const StatsRequest& request, Progress& progress) {
  Reader reader(path);
  StatsTable table(request.by);
  WasteFinder waste;
  CostMeter costs(request.level);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    waste.see(*call);
    if (call->compiling() && !request.compiling) continue;
    const Cost cost = costs.charge(*call);
    if (!call->at(request.level)) continue;
    StatsRow& row = table.count(*call);
    ++row.calls;
    row.raised += call->raised() ? 1 : 0;
    row.total_ns += call->duration_ns;
    row.self_ns += call->self_ns(request.level);
    row.cost += cost;
  }
  return {table.take_rows(), waste.rows(), reader.warnings()};
}

}  // namespace torchtap::questions
