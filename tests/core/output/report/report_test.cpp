#include "core/output/report/report.h"

#include <gtest/gtest.h>

#include "support/program.h"

namespace torchtap::test {
namespace {

bool has(const std::string& page, std::string_view text) {
  return page.find(text) != std::string::npos;
}

TEST(Report, FoldsRepeatsButListsAPinnedCall) {
  Program program;
  Vector x = program.data({1, 2});
  for (int pass = 0; pass < 500; ++pass) {
    x = program.compute({"aten::exp", {x}}, {pass == 250 ? kNan : 1, 2});
    program.write({"aten::relu_", {program.slice(x, 1, 1)}}, {2});
  }
  const auto page = [&](const ReportLimits& limits) {
    Progress progress;
    return page_data(program.path(), limits, progress);
  };
  const std::string whole = page({2000, SIZE_MAX});
  EXPECT_TRUE(has(whole, R"("axis": {"unit": "pass", "first": 0, "last": 499})"));
  EXPECT_FALSE(has(whole, "folded"));

  const std::string_view call_750 = "$501: f32[2] = aten.exp";
  EXPECT_TRUE(has(whole, call_750));
  EXPECT_FALSE(has(page({100, SIZE_MAX}), call_750));
  EXPECT_TRUE(has(page({100, SIZE_MAX, {750}}), call_750));
  EXPECT_LT(page({2000, whole.size() / 4}).size(), whole.size() / 3);
}

}  // namespace
}  // namespace torchtap::test
