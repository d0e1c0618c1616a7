#include <ATen/core/jit_type.h>

#include "support.h"

namespace torchtap::testing {
namespace {

c10::IValue nested() {
  c10::Dict<std::string, at::Tensor> dict;
  dict.insert("z", ramp({1}));
  dict.insert("a", ramp({2}));
  const c10::List<std::optional<at::Tensor>> optionals({std::nullopt, ramp({3})});
  return c10::ivalue::Tuple::create(
      {dict, optionals, std::vector<int64_t>{4, 5}, c10::List<at::Tensor>(), "text"});
}

TEST(Tree, FlattensInOrderAndRebuildsWithTheSameTypes) {
  const c10::IValue tree = nested();
  const auto [leaves, spec] = flatten(tree);
  ASSERT_EQ(leaves.size(), 7);
  EXPECT_EQ(spec.leaf_count(), 7);
  EXPECT_EQ(leaves[1].toTensor().numel(), 2);
  EXPECT_TRUE(leaves[2].isNone());
  EXPECT_EQ(leaves[5].toInt(), 5);
  const c10::IValue again = spec.unflatten(leaves);
  EXPECT_EQ(c10::str(again), c10::str(tree));
  EXPECT_EQ(again.type()->str(), tree.type()->str());
}

TEST(Tree, MapsIntoANewTreeWhoseListsFitTheirElements) {
  const c10::IValue numbers = std::vector<int64_t>{1, 2};
  const c10::IValue halves = map_leaves(
      numbers, [](const c10::IValue& leaf) { return static_cast<double>(leaf.toInt()) / 2; });
  EXPECT_EQ(halves.toDoubleVector(), (std::vector<double>{0.5, 1}));
  EXPECT_EQ(numbers.toIntVector(), (std::vector<int64_t>{1, 2}));
}

TEST(Tree, MapsAndListsDefinedTensorsOnly) {
  const Values trees{nested(), at::Tensor(), 7};
  const Values mapped = map_tensors(trees, [](const at::Tensor& tensor) { return tensor.sum(); });
  std::vector<float> sums;
  for (const at::Tensor& tensor : tensors_in(mapped)) sums.push_back(tensor.item<float>());
  EXPECT_EQ(sums, (std::vector<float>{0, 1, 3}));
  EXPECT_FALSE(mapped[1].toTensor().defined());
  EXPECT_EQ(mapped[2].toInt(), 7);
}

TEST(Tree, RefusesTheWrongLeafCountAndAListThatHoldsItself) {
  EXPECT_TRUE(fails_with([] { flatten(nested()).second.unflatten({}); }, "has 7 leaves, but 0"));
  const c10::impl::GenericList loop(c10::AnyType::get());
  loop.push_back(loop);
  EXPECT_TRUE(fails_with([&] { flatten(loop); }, "contain itself"));
  loop.clear();
}

}  // namespace
}  // namespace torchtap::testing
