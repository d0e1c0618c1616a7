#include <gtest/gtest.h>

#include "core/questions/stats/stats.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

using Lines = std::vector<std::string>;

// linear: 1 ns, t for 2 ns, then addmm for 4 ns and 8 more inside its `expand`. Then relu for 16
// ns.
void write_linear(const TemporaryTrace& trace) {
  Stream stream(trace);
  stream.begin("aten::linear", 10, 0, Role::kPassesOn);
  stream.wait(1);
  stream.begin("aten::t", 11);
  stream.wait(2);
  stream.end(12);
  stream.begin("aten::addmm", 12, 3);
  stream.wait(4);
  stream.begin("aten::expand", 12, 0, Role::kInner);
  stream.wait(8);
  stream.end(13, 0);
  stream.end(14);
  stream.end(14, 0);
  stream.begin("aten::relu_", 14);
  stream.wait(16);
  stream.end(14);
  stream.close();
}

std::vector<StatsRow> stats_of(const TemporaryTrace& trace, Level level) {
  Progress progress;
  return total_calls(trace.path(), {level}, progress).rows;
}

TEST(Listing, NumbersTensorsWithinEachLevel) {
  const TemporaryTrace trace;
  write_linear(trace);
  EXPECT_EQ(read_trace(trace, {Level::kCall, {}}).lines,
            (Lines{"$1: f32[4] = aten.linear.default($0)", "$1: f32[4] = aten.relu_.default($1)"}));
  EXPECT_EQ(read_trace(trace).lines,
            (Lines{"$1: f32[4] = aten.t.default($0)", "$2: f32[4] = aten.addmm.default($1, 3)",
                   "$2: f32[4] = aten.relu_.default($2)"}));
}

TEST(Listing, GivesTheTreeWithParentsFirst) {
  const TemporaryTrace trace;
  write_linear(trace);
  const Reading reading = read_trace(trace, {Level::kAll, {}});
  EXPECT_EQ(
      reading.lines,
      (Lines{"$1: f32[4] = aten.linear.default($0)", "  $3: f32[4] = aten.t.default($2)",
             "  $1: f32[4] = aten.addmm.default($3, 3)", "    $4: f32[4] = aten.expand.default($3)",
             "$1: f32[4] = aten.relu_.default($1)"}));
  EXPECT_EQ(reading.calls[3].parent, reading.calls[2].id);
  EXPECT_FALSE(reading.calls[4].parent);
}

TEST(Listing, GivesAllOfATreeThatIsTooLargeToHold) {
  const TemporaryTrace trace;
  Stream stream(trace);
  stream.begin("aten::outer", 1, 0, Role::kPassesOn);
  stream.chain(0, 100'010);
  stream.end(1, 0);
  stream.close();
  const Reading reading = read_trace(trace, {Level::kAll, {}, 99'999});
  ASSERT_EQ(reading.calls.size(), 12);
  EXPECT_EQ(reading.calls[1].op().name, "aten::outer");
  EXPECT_EQ(reading.calls[0].parent, reading.calls[1].id);
}

TEST(Listing, FiltersChangeNoNumber) {
  const TemporaryTrace trace;
  write_linear(trace);
  const Lines addmm{"$2: f32[4] = aten.addmm.default($1, 3)"};
  EXPECT_EQ(read_trace(trace, {Level::kOp, {"*mm"}}).lines, addmm);
  EXPECT_EQ(read_trace(trace, {Level::kOp, {}, 1, 2}).lines, addmm);
  EXPECT_TRUE(read_trace(trace, {Level::kOp, {"t"}, 1}).lines.empty());
}

TEST(OpPattern, TakesEachSpellingOfAName) {
  for (const char* pattern : {"add", "add.Tensor", "aten::add", "aten.add", "aten::add.Tensor",
                              "torch.ops.aten.add.Tensor", "a?d", "aten::*", "*.Tensor", "*"}) {
    EXPECT_TRUE(op_matches(pattern, "aten::add", "Tensor")) << pattern;
  }
  for (const char* pattern : {"ad", "add_", "add.Scalar", "prim::add", "Tensor", "*Ten*", ""}) {
    EXPECT_FALSE(op_matches(pattern, "aten::add", "Tensor")) << pattern;
  }
}

TEST(Stats, SelfTimeLeavesOutNestedCallsOfTheSameLevel) {
  const TemporaryTrace trace;
  write_linear(trace);
  using Times = std::vector<std::tuple<std::string, uint64_t, uint64_t>>;
  const auto times = [&](Level level) {
    Times found;
    for (const StatsRow& row : stats_of(trace, level)) {
      found.emplace_back(row.key.name.value_or(""), row.self_ns, row.total_ns);
    }
    return found;
  };
  EXPECT_EQ(times(Level::kCall), (Times{{"aten::relu_", 16, 16}, {"aten::linear", 15, 15}}));
  EXPECT_EQ(times(Level::kOp),
            (Times{{"aten::relu_", 16, 16}, {"aten::addmm", 12, 12}, {"aten::t", 2, 2}}));
  EXPECT_EQ(times(Level::kAll), (Times{{"aten::relu_", 16, 16},
                                       {"aten::expand", 8, 8},
                                       {"aten::addmm", 4, 12},
                                       {"aten::t", 2, 2},
                                       {"aten::linear", 1, 15}}));
}

TEST(Stats, TotalsAnOperatorAcrossSignaturesAndSegments) {
  const TemporaryTrace trace;
  Stream stream(trace, 10'000);
  stream.chain(0, 20'000);
  stream.close();
  const StatsRow row = stats_of(trace, Level::kOp).at(0);
  EXPECT_EQ(row.calls, 20'000);
  EXPECT_EQ(row.shapes, (std::map<std::string, uint64_t>{{"f32[4]", 20'000}}));
  EXPECT_EQ(row.dtypes, (std::map<std::string, uint64_t>{{"float32", 20'000}}));
}

}  // namespace
}  // namespace torchtap::test
