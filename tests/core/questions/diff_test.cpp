#include "core/questions/diff/diff.h"

#include <gtest/gtest.h>

#include "support/program.h"

namespace torchtap::test {
namespace {

// `write(program, is_b)` writes either run.
template <typename Write>
DiffFindings diff_of(const Write& write, std::optional<Tolerance> tolerance = {}) {
  std::array<Program, 2> runs;
  write(runs[0], false);
  write(runs[1], true);
  Progress progress;
  return compare_runs({RunChoice{runs[0].path(), {}}, RunChoice{runs[1].path(), {}}}, {tolerance},
                      progress);
}

// An agreement has the kind kStructure here, which no test below expects.
Difference difference_in(const DiffFindings& found) {
  return found.difference.value_or(Difference{DifferenceKind::kStructure});
}

TEST(Diff, ExtraLoggingIsListedButNoDifference) {
  const DiffFindings found = diff_of([](Program& program, bool is_b) {
    const Vector x = program.compute({"aten::exp", {program.data({0, 1})}}, {1, 2.7});
    if (is_b) program.item(program.compute({"aten::mean", {x}}, {1.85}));
    program.compute({"aten::sum", {x}}, {3.7});
  });
  EXPECT_FALSE(found.difference);
  EXPECT_EQ(found.matched, 2);
  EXPECT_EQ(found.extra_calls, (std::array<uint64_t, 2>{0, 2}));
}

TEST(Diff, NamesTheFirstCallWhoseArgumentDiffers) {
  const Difference difference = difference_in(diff_of([](Program& program, bool is_b) {
    const double scale = is_b ? 3 : 2;
    const Vector x = program.compute({"aten::abs", {program.data({-1})}}, {1});
    program.item(program.compute({"aten::mul", {x}, scale}, {scale}));
  }));
  EXPECT_EQ(difference.kind, DifferenceKind::kArguments);
  EXPECT_EQ(difference.first.key.ordinal, 1);
}

TEST(Diff, AToleranceExcusesSmallDifferencesOfAKernel) {
  const auto write = [](Program& program, bool is_b) {
    program.compute({"aten::sum", {program.data({1, 2})}}, {is_b ? 3.0001 : 3});
  };
  EXPECT_EQ(difference_in(diff_of(write)).kind, DifferenceKind::kResult);
  EXPECT_FALSE(diff_of(write, Tolerance{1e-3, 0}).difference);
  EXPECT_TRUE(diff_of(write, Tolerance{1e-6, 0}).difference);
}

TEST(Diff, TheCauseIsTheExtraWriteToTheElementsThatWereRead) {
  const Difference difference = difference_in(diff_of([](Program& program, bool is_b) {
    const Vector table = program.data({1, 2});
    const Vector left = program.slice(table, 0, 1);
    const Vector right = program.slice(table, 1, 1);
    if (is_b) program.write({"aten::neg_", {left}}, {-1});
    if (is_b) program.write({"aten::zero_", {right}}, {0});
    program.compute({"aten::sum", {left}}, {is_b ? -1.0 : 1.0});
  }));
  EXPECT_EQ(difference.kind, DifferenceKind::kInputs);
  ASSERT_EQ(difference.causes.size(), 1);
  EXPECT_EQ(difference.causes[0].key.ordinal, 2);
}

}  // namespace
}  // namespace torchtap::test
