#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_efficientzerotensor.h>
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

TEST(Override, OfTheZeroTensorKeyGetsOnlyCallsOnZeroTensors) {
  const at::Tensor x = ramp({2});
  const at::Tensor zero = at::_efficientzerotensor({2});
  {
    const Override dense("aten::mul.Tensor", DispatchKey::ZeroTensor,
                         [](Call& call) { call.set_results({at::ones({2})}); });
    EXPECT_TRUE(x.mul(zero).equal(at::ones({2})));
    EXPECT_TRUE(x.mul(x).equal(x));
  }
  EXPECT_TRUE(x.mul(zero)._is_zerotensor());
}

TEST(Override, AFallthroughSkipsItsKeyAndStacksWithHandlersInAnyOrder) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::neg", "");
  const std::string before = op.dumpState();
  const at::Tensor x = at::ones({}).requires_grad_();
  const auto outcome = [&] { return std::pair(x.neg().item<float>(), x.neg().requires_grad()); };
  for (const DispatchKey key : {DispatchKey::AutogradCPU, DispatchKey::Autograd}) {
    std::optional<Override> older(std::in_place, "aten::neg", key, then_add(10));
    std::optional<Override> skip(std::in_place, "aten::neg", key, kFallthrough);
    EXPECT_EQ(outcome(), std::pair(-1.0F, false));
    std::optional<Override> newer(std::in_place, "aten::neg", key, then_add(100));
    EXPECT_EQ(outcome(), std::pair(99.0F, false));
    newer.reset();
    EXPECT_NE(op.dumpState().find("fallthrough"), std::string::npos);
    skip.reset();
    EXPECT_EQ(outcome(), std::pair(9.0F, true));
  }
  EXPECT_EQ(op.dumpState(), before);
  EXPECT_TRUE(fails_with([] { const Override made("aten::neg", DispatchKey::CPU, kFallthrough); },
                         "no kernel lies below"));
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

constexpr DispatchKey kUpperKey = DispatchKey::TESTING_ONLY_GenericMode;
constexpr DispatchKey kLowerKey = DispatchKey::TESTING_ONLY_GenericWrapper;

TEST(Fallback, AFallthroughLeavesTheKeyToSingleOperators) {
  const at::Tensor x = at::ones({});
  {
    const Fallback skip(kUpperKey, kFallthrough);
    const Override plus("aten::neg", kUpperKey, then_add(10));
    const c10::impl::IncludeDispatchKeyGuard on(kUpperKey);
    EXPECT_EQ(x.neg().abs().item<float>(), 9);
  }
  EXPECT_FALSE(c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kUpperKey));
}

TEST(Fallback, RedispatchesWithAKeySetAndModesBelowStillRun) {
  const at::Tensor x = at::ones({});
  Names seen;
  c10::DispatchKeySet skipped(kUpperKey);
  const Fallback upper(kUpperKey, [&](Call& call) {
    seen.emplace_back(c10::toString(call.keys().highestPriorityTypeId()));
    call.redispatch(call.keys() - skipped);
  });
  const Fallback lower(kLowerKey, [&](Call& /*call*/) { seen.emplace_back("lower"); });
  // A mode that calls again must not go through the fallbacks again.
  const ModeScope scope(make_mode([&](Call& call) {
    seen.push_back(call.name());
    call.set_results(call.run(call.arguments()));
  }));
  const auto calls_of_neg = [&] {
    const c10::impl::IncludeDispatchKeyGuard on(c10::DispatchKeySet({kUpperKey, kLowerKey}));
    seen.clear();
    x.neg();
    return seen;
  };
  EXPECT_EQ(calls_of_neg(), (Names{"TESTING_ONLY_GenericMode", "lower", "aten::neg"}));
  skipped = skipped.add(kLowerKey).add(DispatchKey::BackendSelect);
  EXPECT_EQ(calls_of_neg(), (Names{"TESTING_ONLY_GenericMode", "aten::neg"}));
}

TEST(Redispatch, SkipsTheKeysThatAnOperatorFallsThrough) {
  const at::Tensor x = at::ones({}).requires_grad_();
  // A tensor's own keys include ADInplaceOrView and AutocastCPU, where `neg` has no kernel.
  EXPECT_TRUE(call_operator("aten::neg", x.key_set(), {x})[0].toTensor().requires_grad());
  const c10::DispatchKeySet cpu(DispatchKey::CPU);
  EXPECT_FALSE(call_operator("aten::neg", cpu, {x})[0].toTensor().requires_grad());
}

TEST(Redispatch, AModeRunsAnotherBackendsKernel) {
  const auto gives = [](int64_t number) { return [=](Call& call) { call.set_results({number}); }; };
  const Definition backend("fresh::backend(Tensor x) -> int", gives(1), DispatchKey::CPU);
  const Override meta("fresh::backend", DispatchKey::Meta, gives(2));
  const ModeScope scope(make_mode(
      [](Call& call) {
        call.set_results(call.run(c10::DispatchKeySet(DispatchKey::Meta), call.arguments()));
      },
      {.ops = {"fresh::backend"}}));
  EXPECT_EQ(backend({at::ones({})})[0].toInt(), 2);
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

TEST(Definition, HasTheAliasAnalysisThatWasChosen) {
  using Kind = c10::AliasAnalysisKind;
  EXPECT_EQ(Definition("fresh::f() -> ()").op().schema().aliasAnalysis(), Kind::FROM_SCHEMA);
  for (const Kind kind : {Kind::CONSERVATIVE, Kind::PURE_FUNCTION}) {
    EXPECT_EQ(Definition("fresh::f() -> ()", kind).op().schema().aliasAnalysis(), kind);
    EXPECT_TRUE(fails_with([kind] { const Definition made("fresh::f(Tensor(a!) x) -> ()", kind); },
                           "use FROM_SCHEMA"));
  }
  EXPECT_FALSE(is_defined("fresh::f"));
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
