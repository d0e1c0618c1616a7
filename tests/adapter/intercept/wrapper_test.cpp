#include <ATen/ops/add.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>

#include <algorithm>
#include <array>

#include "../../../examples/cpp/comparing_tensor.h"
#include "../../../examples/cpp/logging_tensor.h"
#include "support.h"

namespace torchtap::testing {
namespace {

struct Wrapped : ::testing::Test {
  at::Tensor logged(const at::Tensor& inner) const { return wrap<LoggingTensor>(inner, log); }
  static at::Tensor inside(const at::Tensor& tensor) { return wrapper_of(tensor)->inner().front(); }

  LoggingTensor::Log log = std::make_shared<Names>();
};

struct Declining : Wrapper {
  explicit Declining(const at::Tensor& inner) : Wrapper({inner}) {}
  void handle(Call& /*call*/) override {}
  std::unique_ptr<Wrapper> rewrap(std::vector<at::Tensor> inner) const override {
    return std::make_unique<Declining>(inner.front());
  }
};

TEST_F(Wrapped, HandlesItsOperatorsBelowAutograd) {
  const at::Tensor x = logged(ramp({2, 2})).requires_grad_();
  const at::Tensor loss = x.matmul(x).exp().sum();
  EXPECT_EQ(*log, (Names{"aten::mm", "aten::exp", "aten::sum"}));
  loss.backward();

  const at::Tensor plain = ramp({2, 2}).requires_grad_();
  plain.matmul(plain).exp().sum().backward();
  EXPECT_TRUE(inside(x.grad()).equal(plain.grad()));
  EXPECT_EQ(std::ranges::count(*log, "aten::mm"), 3);
}

TEST_F(Wrapped, IsFoundInListsAndByOperatorsThatSelectABackend) {
  const at::Tensor x = logged(ramp({2}));
  EXPECT_EQ(inside(at::cat({ramp({1}), x})).numel(), 3);
  EXPECT_EQ(x.to(at::kDouble).scalar_type(), at::kDouble);
  EXPECT_EQ(*log, (Names{"aten::cat", "aten::_to_copy"}));
}

TEST_F(Wrapped, ViewsAliasTheirBase) {
  const at::Tensor x = logged(ramp({2, 3}));
  const at::Tensor column = x.select(1, 2);
  EXPECT_TRUE(column.is_alias_of(x) && column.is_view() && !column.is_contiguous());
  EXPECT_EQ(column.storage_offset(), 2);
  EXPECT_TRUE(x.split(1)[1].is_alias_of(x) && x.detach().is_alias_of(x));
  EXPECT_FALSE(x.clone().is_alias_of(x));
  column.zero_();
  EXPECT_EQ(x.sum().item<float>(), 8);
  EXPECT_EQ(x._version(), 1);
}

TEST_F(Wrapped, GradientsFlowThroughAViewThatIsWrittenTo) {
  const auto gradient = [](const at::Tensor& x) {
    const at::Tensor y = x.requires_grad_().clone();
    y.select(0, 1).mul_(3);
    y.mul(y).sum().backward();
    return x.grad();
  };
  EXPECT_TRUE(inside(gradient(logged(ramp({2, 2})))).equal(gradient(ramp({2, 2}))));
}

TEST_F(Wrapped, InPlaceAndOutOperatorsReturnTheirArgument) {
  const at::Tensor x = logged(ramp({2, 3}));
  EXPECT_TRUE(call_operator("aten::neg_", {x})[0].toTensor().is_same(x));
  EXPECT_EQ(x.t_().sizes(), (at::IntArrayRef{3, 2}));
  at::Tensor out = logged(ramp({0}));
  EXPECT_TRUE(call_operator("aten::add.out", {x, x, 1, out})[0].toTensor().is_same(out));
  EXPECT_EQ(out.sizes(), x.sizes());
  EXPECT_TRUE(inside(out).equal(ramp({2, 3}).t().mul(-2)));
}

TEST_F(Wrapped, AConvolutionAliasesNeitherInputWithOrWithoutAutograd) {
  const at::Tensor expected = at::conv2d(ramp({1, 2, 4, 4}), ramp({3, 2, 2, 2}));
  for (const bool infers : {false, true}) {
    const c10::InferenceMode mode(infers);
    const at::Tensor image = logged(ramp({1, 2, 4, 4}));
    const at::Tensor weight = logged(ramp({3, 2, 2, 2}));
    // The defaults of `conv2d` are single numbers that stand for pairs.
    for (const at::Tensor& result :
         {at::conv2d(image, weight),
          call_operator("aten::conv2d", {image, weight})[0].toTensor()}) {
      EXPECT_TRUE(inside(result).equal(expected));
      EXPECT_FALSE(result.is_alias_of(image) || result.is_alias_of(weight));
    }
  }
  EXPECT_EQ(*log, Names(4, "aten::convolution"));
}

TEST_F(Wrapped, ACustomOperatorAliasesAsItsSchemaSays) {
  const Definition mixed(
      "wrapped::mixed(Tensor(a) base, Tensor(b!) total) -> (Tensor, Tensor(b!), Tensor(a))",
      [](Call& call) {
        const at::Tensor base = call.argument("base").toTensor();
        const at::Tensor total = call.argument("total").toTensor();
        call.set_results({base.clone(), total.add_(base), base.select(0, 1)});
      });
  const Definition rows("wrapped::rows(Tensor(a -> *) x) -> Tensor(a)[]", [](Call& call) {
    call.set_results({call.argument("x").toTensor().unbind()});
  });
  const at::Tensor base = logged(ramp({2}));
  const at::Tensor total = logged(ramp({2}));
  const Values results = mixed({base, total});
  EXPECT_FALSE(results[0].toTensor().is_alias_of(base) || results[0].toTensor().is_alias_of(total));
  EXPECT_TRUE(results[1].toTensor().is_same(total));
  EXPECT_TRUE(results[2].toTensor().is_alias_of(base) && !results[2].toTensor().is_alias_of(total));
  EXPECT_TRUE(rows({base})[0].toTensorVector()[1].is_alias_of(base));
  results[2].toTensor().fill_(5);
  EXPECT_EQ(base.sum().item<float>(), 5);
  EXPECT_TRUE(inside(total).equal(ramp({2}).mul(2)));
}

TEST_F(Wrapped, TakesAnothersData) {
  const at::Tensor x = logged(ramp({2}));
  x.set_data(logged(ramp({5})));
  EXPECT_EQ(x.sum().item<float>(), 10);
  EXPECT_TRUE(fails_with([&] { x.set_data(ramp({1})); }, "use copy_()"));
}

TEST_F(Wrapped, AnswersQueriesItself) {
  struct Pretending : Declining {
    using Declining::Declining;
    c10::IntArrayRef sizes() const override { return shape; }
    c10::IntArrayRef strides() const override { return steps; }
    c10::Device device() const override { return c10::kMeta; }
    c10::Layout layout() const override { return c10::kSparse; }
    std::array<int64_t, 2> shape{4, 5};
    std::array<int64_t, 2> steps{1, 4};
  };
  const at::Tensor x = wrap<Pretending>(ramp({1}));
  EXPECT_EQ(x.sizes(), (at::IntArrayRef{4, 5}));
  EXPECT_EQ(x.strides(), (at::IntArrayRef{1, 4}));
  EXPECT_TRUE(x.dim() == 2 && x.numel() == 20 && x.size(1) == 5 && x.sym_numel() == 20);
  EXPECT_FALSE(x.is_contiguous());
  EXPECT_TRUE(x.is_meta());
  EXPECT_EQ(x.layout(), c10::kSparse);

  struct Insisting : Declining {
    using Declining::Declining;
    int64_t dim() const override { return 9; }
    int64_t numel() const override { return 8; }
    bool is_contiguous(c10::MemoryFormat /*format*/) const override { return false; }
  };
  const at::Tensor y = wrap<Insisting>(ramp({1}));
  EXPECT_TRUE(y.dim() == 9 && y.numel() == 8 && !y.is_contiguous());
}

TEST_F(Wrapped, ModesGoFirst) {
  const at::Tensor x = logged(ramp({2}));
  const at::Tensor stubborn = wrap<Declining>(ramp({2}));
  const ModeScope scope(make_mode([&](Call& call) {
    log->push_back("mode");
    if (call.name() == "aten::cos") call.set_results({at::ones({1})});
  }));
  x.sin();
  EXPECT_EQ(*log, (Names{"mode", "aten::sin"}));
  EXPECT_EQ(stubborn.cos().numel(), 1);
}

TEST_F(Wrapped, TheNextTypeIsAskedAndTheErrorNamesTheOperator) {
  struct Answering : Declining {
    using Declining::Declining;
    void handle(Call& call) override { call.set_results({at::ones({7})}); }
  };
  const at::Tensor stubborn = wrap<Declining>(ramp({2}));
  EXPECT_EQ(stubborn.mul(wrap<Answering>(ramp({2}))).numel(), 7);
  EXPECT_TRUE(fails_with([&] { stubborn.mul(stubborn); }, "aten::mul.Tensor: every wrapper"));
}

TEST_F(Wrapped, MistakesGetClearErrors) {
  EXPECT_TRUE(fails_with([&] { logged(ramp({2})).data_ptr(); }, "Cannot access data pointer"));
  EXPECT_TRUE(fails_with([&] { logged(ramp({2})).const_data_ptr<float>(); }, "not allocated"));
  EXPECT_TRUE(fails_with([&] { logged(ramp({2}).requires_grad_()); }, "requires gradients"));
  EXPECT_TRUE(fails_with([&] { logged({}); }, "undefined"));

  struct Forgetful : Declining {
    using Declining::Declining;
    void handle(Call& call) override { call.run(call.arguments()); }
  };
  EXPECT_TRUE(fails_with([] { wrap<Forgetful>(ramp({2})).sum(0); }, "unwrap the arguments"));
}

TEST_F(Wrapped, TheComparerStopsAtTheOperatorThatDiverges) {
  const at::Tensor x = ramp({13});
  const at::Tensor pair = wrap<ComparingTensor>(x.clone(), x.to(at::kHalf), 0.01);
  const at::Tensor plain = at::ones({13});
  plain.add_(pair.add_(1).sub_(1));
  EXPECT_TRUE(plain.equal(x.add(1)));
  EXPECT_TRUE(fails_with([&] { pair.exp(); }, "aten::exp: the two sides differ by inf"));
}

}  // namespace
}  // namespace torchtap::testing
