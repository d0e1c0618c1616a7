#include "core/questions/why/why.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "support/program.h"

namespace torchtap::test {
namespace {

// "sum(slice(outside))"
std::string outline(const WhyTree& tree, const WhyNode& node) {
  if (!node.call) return "...";
  if (node.kind == Production::kOutside) return "outside";
  std::string text(node.call->call.op().name.substr(std::string_view("aten::").size()));
  if (node.repeated) return text + " again";
  for (const size_t input : node.inputs) {
    text += (input == node.inputs.front() ? "(" : ", ") + outline(tree, tree.nodes[input]);
  }
  return text + ")";
}

std::string why(Program& program, uint64_t tensor, uint64_t before = UINT64_MAX, size_t depth = 6) {
  Progress progress;
  const WhyTree tree = explain_tensor(program.path(), tensor, before, depth, progress);
  return outline(tree, tree.nodes.front());
}

TEST(Why, ExplainsEachCallOnceAndStopsAtTheDepth) {
  Program program;
  const Vector x = program.compute({"aten::exp", {program.data({0, 0})}}, {1, 1});
  program.compute({"aten::mul", {program.slice(x, 0, 1), x}}, {1, 1});
  EXPECT_EQ(why(program, 3), "mul(slice(exp again), exp(outside))");
  EXPECT_EQ(why(program, 3, UINT64_MAX, 1), "mul(..., ...)");
  EXPECT_THROW(why(program, 4), TraceError);
  EXPECT_THROW(why(program, 3, 1), TraceError);
}

TEST(Why, CountsOnlyWritesToTheSameElementsBeforeTheCall) {
  Program program;
  const Vector table = program.data({1, 1, 1, 1});
  const Vector even = program.slice(table, 0, 2, 2);
  program.write({"aten::zero_", {program.slice(table, 1, 2, 2)}}, {0, 0});
  program.item(even);
  program.write({"aten::neg_", {program.slice(table, 2, 1)}}, {-1});
  EXPECT_EQ(why(program, 1, 3), "slice(outside)");
  EXPECT_EQ(why(program, 1, UINT64_MAX, 2), "neg_(slice(...), slice(...))");
  EXPECT_EQ(why(program, 3, 4, 2), "slice(zero_(..., ...))");
}

TEST(Why, FindsAWriteFromBeforeTheTensorFirstAppears) {
  Program program;
  const Vector table = program.data({1, 1});
  const Vector row{{100, table.ref.storage, 1}, 1};
  program.write({"aten::zero_", {table}}, {0, 0});
  program.item(row);
  EXPECT_EQ(why(program, 1), "zero_(outside, outside)");
}

}  // namespace
}  // namespace torchtap::test
