#include "core/questions/stats/stats.h"

#include <algorithm>
#include <functional>

#include "core/reader/tensor_text.h"
#include "core/reader/value_reader.h"

namespace torchtap::questions {
namespace {

// Programs with dynamic shapes can bring a new one with every call.
constexpr size_t kMostShapesPerOp = 10'000;
constexpr size_t kMostShapeBytes = size_t{32} << 20;

}  // namespace

bool Stats::read(size_t budget) {
  return add_up(budget, [&](const Call& call) -> CallTotals& {
    Group& group = groups_.get(*call.arguments, [&] { return group_of(call); });
    if (!call.finished() || call.results->serial != group.results_serial) find_dtypes(call, group);
    ++*group.shape_calls;
    for (uint64_t* calls : group.dtype_calls) ++*calls;
    return *group.row;
  });
}

Stats::Group Stats::group_of(const Call& call) {
  OpStats& row = rows_[call.op().dotted_name];
  if (row.calls == 0) {
    row.op = call.op().name;
    row.overload = call.op().overload;
  }
  std::string shapes;
  for_each_tensor(call.arguments->values, [&](const Value& tensor) {
    if (!shapes.empty()) shapes += ", ";
    append_tensor_type(shapes, tensor, call.header());
  });

  Group group{&row, &row.other_shapes, 0, {}};
  if (const auto known = row.shapes.find(shapes); known != row.shapes.end()) {
    group.shape_calls = &known->second;
  } else if (row.shapes.size() < kMostShapesPerOp && shape_bytes_ < kMostShapeBytes) {
    shape_bytes_ += shapes.size() + sizeof(*known) + 4 * sizeof(void*);
    group.shape_calls = &row.shapes[shapes];
  }
  return group;
}

void Stats::find_dtypes(const Call& call, Group& group) {
  group.dtype_calls.clear();
  const auto add = [&](const Value& tensor) {
    uint64_t* calls = &group.row->dtypes[std::string(call.header().dtypes[tensor.tensor().dtype])];
    if (std::ranges::find(group.dtype_calls, calls) == group.dtype_calls.end()) {
      group.dtype_calls.push_back(calls);
    }
  };
  for_each_tensor(call.arguments->values, add);
  if (call.finished()) for_each_tensor(call.results->values, add);
  group.results_serial = call.finished() ? call.results->serial : 0;
}

std::vector<OpStats> Stats::rows() const {
  std::vector<OpStats> rows;
  rows.reserve(rows_.size());
  for (const auto& [name, row] : rows_) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &OpStats::self_ns);
  return rows;
}

}  // namespace torchtap::questions
