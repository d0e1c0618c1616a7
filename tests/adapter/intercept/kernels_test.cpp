#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <array>
#include <optional>
#include <thread>

#include "support.h"

namespace torchtap::testing {
namespace {

using c10::DispatchKey;

float minus_one() { return at::ones({}).neg().item<float>(); }

bool is_defined(const char* name) {
  return c10::Dispatcher::singleton().findOp({name, ""}).has_value();
}

TEST(Override, ReplacesOneKernelForAllThreadsAndRestoresIt) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::neg", "");
  const std::string before = op.dumpState();
  {
    const Override plus("aten::neg", DispatchKey::CPU, then_add(10));
    EXPECT_EQ(minus_one(), 9);
    std::thread([] { EXPECT_EQ(minus_one(), 9); }).join();
    EXPECT_TRUE(at::ones({}, at::kMeta).neg().is_meta());
  }
  EXPECT_EQ(minus_one(), -1);
  EXPECT_EQ(op.dumpState(), before);
}

TEST(Override, EndsInAnyOrder) {
  std::array<int, 3> order{0, 1, 2};
  const std::array<float, 3> amounts{10, 100, 1000};
  do {
    std::array<std::optional<Override>, 3> overrides;
    for (size_t at = 0; at < 3; ++at) {
      overrides[at].emplace("aten::neg", DispatchKey::CPU, then_add(amounts[at]));
    }
    float expected = 1109;
    for (const int ending : order) {
      EXPECT_EQ(minus_one(), expected);
      overrides[ending].reset();
      expected -= amounts[ending];
    }
    EXPECT_EQ(minus_one(), -1);
  } while (std::ranges::next_permutation(order).found);
}

TEST(Override, ItsOwnOperatorIsTheOriginalWithin) {
  const Override twice("aten::neg", DispatchKey::CPU, [](Call& call) {
    call.set_results({call.argument("self").toTensor().neg().mul(2)});
  });
  EXPECT_EQ(minus_one(), -2);
}

TEST(Override, OfAnAutogradKeyStillBuildsTheGraph) {
  const at::Tensor x = ramp({2}).requires_grad_();
  std::optional<Override> scaled(
      std::in_place, "aten::neg", DispatchKey::AutogradCPU,
      [](Call& call) { call.set_argument("self", call.argument("self").toTensor().mul(3)); });
  const at::Tensor loss = x.neg().sum();
  scaled.reset();
  loss.backward();
  EXPECT_TRUE(x.grad().equal(at::ones({2}).mul(-3)));
}

TEST(Override, OfACompositeStaysDifferentiable) {
  const at::Tensor x = ramp({1, 2}).requires_grad_();
  const Override plus("aten::linear", DispatchKey::CPU, then_add(10));
  const at::Tensor y = at::linear(x, at::ones({1, 2}));
  y.sum().backward();
  EXPECT_EQ(y.item<float>(), 11);
  EXPECT_TRUE(x.grad().equal(at::ones({1, 2})));
}

TEST(Override, IsAKernelToModes) {
  const at::Tensor x = at::ones({});
  const Override plus("aten::neg", DispatchKey::CPU, then_add(10));
  Listener listener({.ops = {"aten::add"}});
  const ModeScope scope(listener);
  EXPECT_EQ(x.neg().item<float>(), 9);
  EXPECT_TRUE(listener.seen.empty());
}

TEST(Override, MistakesGetClearErrors) {
  const auto attempt = [](const char* op, DispatchKey key) {
    return [=] { const Override made(op, key, then_add(1)); };
  };
  EXPECT_TRUE(fails_with(attempt("aten::nope", DispatchKey::CPU), "no operator 'aten::nope'"));
  EXPECT_TRUE(fails_with(attempt("aten::add", DispatchKey::CPU), "aten::add.Tensor"));
  EXPECT_TRUE(fails_with(attempt("aten::neg", DispatchKey::Dense), "no kernel can have the key"));
  EXPECT_TRUE(fails_with(attempt("aten::neg", DispatchKey::BackendSelect), "use a mode"));
  EXPECT_EQ(minus_one(), -1);
}

TEST(Fallback, HandlesAWholeKeyAndRedispatches) {
  constexpr DispatchKey kKey = DispatchKey::TESTING_ONLY_GenericMode;
  const at::Tensor x = ramp({2});
  at::Tensor y;
  Names seen;
  {
    const Fallback fallback(kKey, [&](Call& call) { seen.push_back(call.name()); });
    EXPECT_TRUE(fails_with([] { const Fallback again(kKey, then_add(1)); }, "has one already"));
    const c10::impl::IncludeDispatchKeyGuard on(kKey);
    y = x.sin().neg();
  }
  EXPECT_EQ(seen, (Names{"aten::sin", "aten::neg"}));
  EXPECT_TRUE(y.equal(x.sin().neg()));
  EXPECT_FALSE(c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kKey));
}

TEST(Fallback, OfABackendCanHandACallToAnother) {
  const Definition on_cpu(
      "fallen::twice(Tensor x) -> Tensor",
      [](Call& call) { call.set_results({call.argument("x").toTensor().mul(2)}); },
      DispatchKey::CPU);
  const at::Tensor sparse = ramp({3}).to_sparse();
  const Fallback densify(DispatchKey::SparseCPU, [](Call& call) {
    call.set_argument("x", call.argument("x").toTensor().to_dense());
  });
  EXPECT_TRUE(on_cpu({sparse})[0].toTensor().equal(ramp({3}).mul(2)));
}

TEST(Fallback, IsRefusedForAKeyThatHasOne) {
  for (const DispatchKey key : {DispatchKey::Python, DispatchKey::AutogradCPU, DispatchKey::Meta}) {
    EXPECT_TRUE(fails_with([key] { const Fallback made(key, then_add(1)); }, "has one already"));
  }
}

TEST(Definition, LastsForItsScopeInANewOrAnOldNamespace) {
  for (const std::string name : {"fresh::scaled", "aten::torchtap_scaled"}) {
    {
      const Definition scaled(name + "(Tensor x, float by=2.) -> Tensor", [](Call& call) {
        call.set_results({call.argument("x").toTensor().mul(call.argument("by").toDouble())});
      });
      EXPECT_EQ(scaled({at::ones({})})[0].toTensor().item<float>(), 2);
      EXPECT_EQ(call_operator(name, {at::ones({}), 5.0})[0].toTensor().item<float>(), 5);
    }
    EXPECT_FALSE(is_defined(name.c_str()));
  }
}

TEST(Definition, MayEndBeforeItsOverride) {
  std::optional<Definition> bare(std::in_place, "fresh::bare(Tensor x) -> Tensor");
  std::optional<Override> kernel(std::in_place, "fresh::bare", DispatchKey::CPU, [](Call&) {});
  EXPECT_TRUE(fails_with([] { call_operator("fresh::bare", {at::ones({})}); }, "no other kernel"));
  bare.reset();
  kernel.reset();
  EXPECT_FALSE(is_defined("fresh::bare"));
}

TEST(Definition, MistakesGetClearErrorsAndLeaveNothing) {
  EXPECT_TRUE(fails_with([] { const Definition made("fresh::f(Tensor"); }, "is not a schema"));
  EXPECT_TRUE(fails_with([] { const Definition made("f(Tensor x) -> ()"); }, "has no namespace"));
  EXPECT_TRUE(fails_with([] { const Definition made("aten::neg() -> ()"); }, "exists already"));
  EXPECT_TRUE(fails_with([] { const Definition made("fresh::f() -> ()", nullptr); }, "is empty"));
  EXPECT_FALSE(is_defined("fresh::f"));
}

}  // namespace
}  // namespace torchtap::testing
