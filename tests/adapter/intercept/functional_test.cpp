#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "support.h"

namespace torchtap::testing {
namespace {

namespace functional = at::functionalization::impl;

// Adds 1 to each mutable argument, and returns as many sums of the first as the schema asks for.
void increment(Call& call) {
  for (const at::Tensor& tensor : tensors_in(call.arguments())) tensor.add_(1);
  const at::Tensor first = call.arguments()[0].toTensor();
  Values results;
  for (const c10::Argument& result : call.schema().returns()) {
    results.emplace_back(result.alias_info() != nullptr ? first : first.sum());
  }
  call.set_results(results);
}

TEST(FunctionalVariant, ReturnsTheResultsAndThenTheNewValues) {
  const std::vector<std::pair<std::string, size_t>> returns{
      {"()", 0}, {"Tensor", 1}, {"(Tensor, Tensor)", 2}};
  for (const auto& [text, count] : returns) {
    const Definition mutating("pure::bump_(Tensor(a!) a, Tensor(b!)? b=None) -> " + text,
                              increment);
    const FunctionalVariant pure("pure::bump_");
    EXPECT_EQ(pure.name(), "pure::bump_functional");
    const at::Tensor a = ramp({2});
    const at::Tensor b = ramp({3});
    const Values results = pure({a, b});
    ASSERT_EQ(results.size(), count + 2);
    for (size_t at = 0; at < count; ++at) EXPECT_EQ(results[at].toTensor().item<float>(), 3);
    EXPECT_TRUE(results[count].toTensor().equal(ramp({2}).add(1)));
    EXPECT_TRUE(results[count + 1].toTensor().equal(ramp({3}).add(1)));
    EXPECT_TRUE(a.equal(ramp({2})) && b.equal(ramp({3})));
    EXPECT_TRUE(pure({a}).back().isNone());
  }
  EXPECT_FALSE(c10::Dispatcher::singleton().findOp({"pure::bump_functional", ""}).has_value());
}

TEST(FunctionalVariant, IsWhatFunctionalizationCalls) {
  const Definition mutating("pure::bump_(Tensor(a!) a) -> (Tensor(a!), Tensor)", increment);
  const FunctionalVariant pure("pure::bump_");
  const at::Tensor plain = ramp({2, 2});
  const at::Tensor base = functional::to_functional_tensor(plain);
  const at::Tensor row = base.select(0, 1);
  Listener listener({.ops = {"pure::*"}});
  const ModeScope scope(listener);

  const Values results = mutating({row});
  EXPECT_EQ(listener.seen, Names{"pure::bump_functional"});
  EXPECT_TRUE(results[0].toTensor().is_same(row));
  EXPECT_EQ(functional::from_functional_tensor(results[1].toTensor()).item<float>(), 7);
  functional::sync(base);
  EXPECT_EQ(functional::from_functional_tensor(base).sum().item<float>(), 8);
  EXPECT_TRUE(plain.equal(ramp({2, 2})));
}

TEST(FunctionalVariant, RefusesWhatItCannotDerive) {
  const auto derive = [](const char* signature) {
    return [signature] {
      const Definition op(std::string("pure::odd") + signature);
      const FunctionalVariant pure("pure::odd");
    };
  };
  EXPECT_TRUE(fails_with(derive("(Tensor a) -> Tensor"), "mutates nothing"));
  EXPECT_TRUE(fails_with(derive("(Tensor(a!)[] a) -> ()"), "mutates a list"));
  EXPECT_TRUE(fails_with(derive("(Tensor(a!) a, Tensor(b) b) -> Tensor(b)"), "returns a view"));
  EXPECT_TRUE(fails_with([] { const FunctionalVariant pure("aten::relu_"); }, "already"));
}

}  // namespace
}  // namespace torchtap::testing
