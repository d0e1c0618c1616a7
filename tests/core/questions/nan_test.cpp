#include "core/questions/nan/nan.h"

#include <gtest/gtest.h>

#include "support/program.h"

namespace torchtap::test {
namespace {

using Ordinals = std::vector<uint64_t>;

NanFindings nan_of(Program& program) {
  Progress progress;
  return find_nan(program.path(), progress);
}

// The calls from the origin to the harm, each by its position in the program.
Ordinals path_of(Program& program) {
  Ordinals path;
  const NanFindings found = nan_of(program);
  if (found.findings.empty()) return path;
  for (const CallKey& key : found.findings[0].path) path.push_back(key.ordinal);
  return path;
}

TEST(Nan, FollowsANanBackToTheInfBehindIt) {
  Program program;
  const Vector logs = program.compute({"aten::log", {program.data({0, 2})}}, {-kInf, 0.7});
  program.compute({"aten::exp", {program.data({1})}}, {2.7});
  program.item(program.compute({"aten::mul", {logs}}, {kNan, 0}));
  EXPECT_EQ(path_of(program), (Ordinals{0, 2, 3}));
  const NanFinding verdict = nan_of(program).findings.at(0);
  EXPECT_EQ(verdict.cause, NanCause::kComputed);
  EXPECT_EQ(verdict.first_nan.value_or(CallKey()).ordinal, 2);
  EXPECT_EQ(verdict.harms.at(0).kind, HarmKind::kReadOut);
  Progress progress;
  EXPECT_NE(nan_answer(program.path(), true, progress).find("logarithm of zero"),
            std::string::npos);
}

TEST(Nan, AValueThatIsDiscardedDoesNoHarm) {
  Program program;
  const Vector roots = program.compute({"aten::sqrt", {program.data({-1, 4})}}, {kNan, 2});
  program.item(program.compute({"aten::nan_to_num", {roots}}, {0, 2}));
  const NanFindings found = nan_of(program);
  EXPECT_TRUE(found.findings.empty());
  ASSERT_EQ(found.sources.size(), 1);
  EXPECT_EQ(found.sources[0].fate, Fate::kDiscarded);
}

TEST(Nan, BlamesTheWriteToTheElementsThatWereRead) {
  Program program;
  const Vector table = program.data({-1, 2, -1, 2});
  const Vector even = program.slice(table, 0, 2, 2);
  const Vector odd = program.slice(table, 1, 2, 2);
  program.write({"aten::sqrt_", {even}}, {kNan, kNan});
  program.write({"aten::acos_", {odd}}, {kNan, kNan});
  program.item(even);
  EXPECT_EQ(path_of(program), (Ordinals{2, 4}));
}

TEST(Nan, NamesDataThatNoCallComputed) {
  Program program;
  program.item(program.compute({"aten::relu", {program.data({kNan, 1})}}, {kNan, 1}));
  EXPECT_EQ(nan_of(program).findings.at(0).cause, NanCause::kInputData);
}

// A mask's -inf can become +inf in `mm` or `norm`. Where it cannot, +inf is an overflow.
TEST(Nan, JudgesOperatorsByTheirWholeNames) {
  for (const auto& [op, blamed] : std::map<std::string, bool>{{"aten::mm", false},
                                                              {"aten::norm", false},
                                                              {"aten::cummax", true},
                                                              {"aten::normal", true},
                                                              {"mine::mm", true}}) {
    Program program;
    const Vector masked =
        program.compute({"aten::masked_fill", {program.data({1, 2})}, -kInf}, {-kInf, 2});
    program.item(program.compute({op, {masked, program.data({1, 1})}}, {kInf, 2}));
    EXPECT_EQ(path_of(program), blamed ? (Ordinals{1, 2}) : Ordinals()) << op;
  }
}

}  // namespace
}  // namespace torchtap::test
