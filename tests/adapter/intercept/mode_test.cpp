#include <ATen/ThreadLocalState.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <c10/core/InferenceMode.h>

#include <atomic>
#include <optional>
#include <stdexcept>
#include <thread>

#include "support.h"

namespace torchtap::testing {
namespace {

ModeOptions only(std::string op) { return {.ops = {std::move(op)}}; }

TEST(Mode, SeesTheCallsThatReachAKernelAndNoneThatKernelsMake) {
  const at::Tensor x = ramp({2, 3});
  const at::Tensor bias = ramp({2});
  for (const bool inference : {false, true}) {
    const c10::InferenceMode guard(inference);
    Listener listener;
    const ModeScope scope(listener);
    at::linear(x, x, bias);
    EXPECT_EQ(listener.seen, (Names{"aten::t", "aten::addmm"}));
  }
}

TEST(Mode, SeesFactories) {
  Listener listener;
  const ModeScope scope(listener);
  const at::Tensor made = at::ones({2}, at::kMeta);
  at::empty({2}).to(at::kDouble).as_strided({1}, {1});
  EXPECT_EQ(listener.seen, (Names{"aten::ones", "aten::empty.memory_format", "aten::_to_copy",
                                  "aten::as_strided"}));
  EXPECT_TRUE(made.is_meta());
}

TEST(Mode, ChangesArguments) {
  const at::Tensor x = ramp({3});
  const ModeScope scope(
      make_mode([](Call& call) { call.set_argument("alpha", call.argument("alpha").toInt() + 9); },
                only("aten::add.Tensor")));
  EXPECT_TRUE(x.add(x).equal(x.mul(11)));
}

TEST(Mode, ChangedArgumentsAreDispatchedByTheirOwnKeys) {
  const ModeScope scope(make_mode(
      [](Call& call) { call.set_argument("self", call.argument("self").toTensor().to(at::kMeta)); },
      only("aten::sin")));
  EXPECT_TRUE(ramp({3}).sin().is_meta());
}

TEST(Mode, RunsACallTwiceOrNotAtAll) {
  const at::Tensor x = ramp({3});
  const ModeScope twice(
      make_mode([](Call& call) { call.set_results(call.run(call.run({call.argument("self")}))); },
                only("aten::neg")));
  const ModeScope never(
      make_mode([](Call& call) { call.set_results({at::ones({1})}); }, only("cos")));
  EXPECT_TRUE(x.neg().equal(x));
  EXPECT_EQ(x.cos().numel(), 1);
}

TEST(Mode, TheInnermostGoesFirst) {
  const at::Tensor x = at::ones({});
  const ModeScope outer(make_mode(then_add(10), only("aten::neg")));
  const ModeScope inner(make_mode(then([](const at::Tensor& t) { return t.mul(2); }), only("neg")));
  EXPECT_EQ(x.neg().item<float>(), 18);
}

TEST(Mode, IsOffInItsOwnHandlerWhereOuterModesAreOn) {
  const at::Tensor x = ramp({2});
  Listener outer;
  int calls = 0;
  const ModeScope outer_scope(outer);
  const ModeScope inner_scope(make_mode([&](Call&) {
    ++calls;
    x.cos();
    EXPECT_EQ(active_modes(), std::vector<Mode*>{&outer});
  }));
  x.sin();
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(outer.seen, (Names{"aten::cos", "aten::sin"}));
}

TEST(Mode, AHandlerMayEnterAModeOrEndItsOwnScope) {
  const at::Tensor x = ramp({2});
  Listener nested;
  int calls = 0;
  std::optional<ModeScope> scope;
  scope.emplace(make_mode([&](Call&) {
    {
      const ModeScope inside(nested);
      x.cos();
    }
    x.tan();
    scope.reset();
    ++calls;
  }));
  x.sin().sin();
  EXPECT_EQ(nested.seen, Names{"aten::cos"});
  EXPECT_EQ(calls, 1);
}

TEST(Mode, AnExceptionLeavesTheStackSound) {
  const at::Tensor x = ramp({2});
  Listener outer;
  const ModeScope outer_scope(outer);
  const ModeScope scope(make_mode([](Call&) { throw std::out_of_range("no"); }, only("sin")));
  EXPECT_THROW(x.sin(), std::out_of_range);
  EXPECT_THROW(x.mm(x), c10::Error);
  EXPECT_THROW(x.sin(), std::out_of_range);
  x.cos();
  EXPECT_EQ(active_modes().size(), 2);
  EXPECT_EQ(outer.seen, (Names{"aten::mm", "aten::cos"}));
}

TEST(Mode, AHandlerMayAnswerForAKernelThatThrows) {
  const ModeScope scope(make_mode(
      [](Call& call) {
        try {
          call.proceed();
        } catch (const c10::Error&) {
          call.set_results({at::ones({7})});
        }
      },
      only("aten::mm")));
  EXPECT_EQ(ramp({2}).mm(ramp({2})).numel(), 7);
}

TEST(Mode, CanBeEnteredOftenAndWithinItself) {
  const at::Tensor x = ramp({2});
  Listener listener;
  for (int round = 0; round < 3; ++round) {
    const ModeScope scope(listener);
    x.sin();
  }
  x.tan();
  const ModeScope first(listener);
  const ModeScope second(listener);
  x.cos();
  EXPECT_EQ(listener.seen,
            (Names{"aten::sin", "aten::sin", "aten::sin", "aten::cos", "aten::cos"}));
}

TEST(Mode, ScopesEndInAnyOrder) {
  Listener a;
  Listener b;
  std::optional<ModeScope> first(std::in_place, a);
  std::optional<ModeScope> second(std::in_place, b);
  first.reset();
  EXPECT_EQ(active_modes(), std::vector<Mode*>{&b});
  at::ones({1});
  second.reset();
  EXPECT_TRUE(active_modes().empty());
  EXPECT_TRUE(a.seen.empty());
  EXPECT_EQ(b.seen, Names{"aten::ones"});
}

TEST(Mode, InfrastructureIsListedOnlyOnRequest) {
  Listener tool({.infrastructure = true});
  Listener user;
  const ModeScope outer(tool);
  const ModeScope inner(user);
  EXPECT_EQ(active_modes(), std::vector<Mode*>{&user});
  EXPECT_EQ(active_modes(Infrastructure::kInclude), (std::vector<Mode*>{&user, &tool}));
}

TEST(Mode, BackwardRunsUnderTheModesOfItsCaller) {
  const at::Tensor loss = ramp({2}).requires_grad_().sin().sum();
  Listener listener(only("aten::cos"));
  const ModeScope scope(listener);
  loss.backward();
  EXPECT_EQ(listener.seen, Names{"aten::cos"});
}

TEST(Mode, ReachesOnlyTheThreadsThatTakeOverTorchsState) {
  const at::Tensor x = ramp({2});
  Listener listener;
  const ModeScope scope(listener);
  std::thread([&] { x.cos(); }).join();
  std::thread(at::wrapPropagateTLSState([&] { x.sin(); })).join();
  EXPECT_EQ(listener.seen, Names{"aten::sin"});
}

TEST(Mode, ScopesDoNotDisturbTheCallsOfOtherThreads) {
  const at::Tensor x = ramp({2}).requires_grad_();
  std::atomic<bool> done = false;
  std::atomic<int> wrong = 0;
  std::thread worker([&] {
    while (!done) wrong += x.add(at::ones({2})).sum().item<float>() != 3 ? 1 : 0;
  });
  Listener listener;
  for (int round = 0; round < 100; ++round) const ModeScope scope(listener);
  done = true;
  worker.join();
  EXPECT_EQ(wrong, 0);
  EXPECT_TRUE(listener.seen.empty());
}

TEST(Mode, ThatNamesOperatorsSeesNoneThatKernelsMake) {
  const at::Tensor x = ramp({2, 2});
  const at::Tensor bias = ramp({2});
  Listener listener({.ops = {"aten::copy_", "aten::empty*", "aten::fill_", "aten::expand"}});
  const ModeScope scope(listener);
  at::Tensor y = x.to(at::kDouble).to(at::kFloat).add(at::ones({2}));
  y.zero_().addmm_(x, x).add_(at::linear(x, x, bias));
  y.copy_(x);
  EXPECT_EQ(listener.seen, Names{"aten::copy_"});
}

TEST(Mode, SeesOperatorsDefinedLater) {
  Listener all;
  Listener some(only("later::*"));
  const ModeScope outer(all);
  const ModeScope inner(some);
  for (int round = 0; round < 2; ++round) {
    const Definition late("later::same(int x) -> int",
                          [](Call& call) { call.set_results({call.argument("x")}); });
    EXPECT_EQ(late({4})[0].toInt(), 4);
  }
  EXPECT_EQ(all.seen, (Names{"later::same", "later::same"}));
  EXPECT_EQ(some.seen, all.seen);
}

// A kernel receives only the keys that its operator does not skip.
void report_stop(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet keys, c10::Stack* stack) {
  stack->back() = keys.has(c10::DispatchKey::BackendSelect);
}

TEST(Mode, CallsSkipTheHookUnlessTheyAreWanted) {
  const auto stops_at_hook = [](const char* name) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
    const auto registration = c10::Dispatcher::singleton().registerImpl(
        op.operator_name(), c10::DispatchKey::TESTING_ONLY_GenericMode,
        c10::KernelFunction::makeFromBoxedFunction<&report_stop>(), std::nullopt, nullptr, "test");
    Values stack{at::ones({1})};
    const c10::impl::IncludeDispatchKeyGuard on(c10::DispatchKey::TESTING_ONLY_GenericMode);
    op.callBoxed(stack);
    return stack.back().toBool();
  };
  Listener some(only("aten::sin"));
  {
    const ModeScope scope(some);
    EXPECT_TRUE(stops_at_hook("aten::sin"));
    EXPECT_FALSE(stops_at_hook("aten::cos"));
  }
  EXPECT_FALSE(stops_at_hook("aten::sin"));
  Listener all;
  {
    const ModeScope scope(all);
  }
  ramp({1}).cos();  // After a mode of all operators, each detaches at its next call.
  EXPECT_FALSE(stops_at_hook("aten::cos"));
  {
    const ModeScope scope(all);
    EXPECT_TRUE(stops_at_hook("aten::cos"));
  }
  const ModeScope scope(some);
  EXPECT_FALSE(stops_at_hook("aten::tan"));
}

TEST(Mode, MistakesGetClearErrors) {
  const auto sin_under = [](const Handler& handler) {
    return [handler] {
      const ModeScope scope(make_mode(handler, only("aten::sin")));
      at::ones({1}).sin();
    };
  };
  EXPECT_TRUE(
      fails_with([] { const Listener bad(only("aten::nope")); }, "no operator 'aten::nope'"));
  EXPECT_TRUE(fails_with([] { make_mode(nullptr); }, "the handler is empty"));
  EXPECT_TRUE(fails_with(sin_under([](Call& call) { call.set_results({1}); }), "must be Tensor"));
  EXPECT_TRUE(fails_with(sin_under([](Call& call) { call.set_results({}); }), "0 results, not 1"));
  EXPECT_TRUE(fails_with(sin_under([](Call& call) { call.argument("x"); }), "no argument 'x'"));
  EXPECT_TRUE(fails_with(sin_under([](Call& call) { call.results(); }), "no results yet"));
  EXPECT_TRUE(fails_with(sin_under([](Call& call) { call.run({}); }), "'self' is missing"));
  EXPECT_TRUE(fails_with(sin_under([](Call& call) {
                           call.proceed();
                           call.arguments();
                         }),
                         "used up its arguments"));
  EXPECT_TRUE(active_modes().empty());
}

TEST(ModesOff, HidesCallsFromEarlierModesOnly) {
  const at::Tensor x = ramp({2});
  Listener earlier;
  Listener later;
  const ModeScope outer(earlier);
  {
    const ModesOff off;
    x.sin();
    {
      const ModeScope inner(later);
      x.cos();
    }
    x.tan();
  }
  x.neg();
  EXPECT_EQ(earlier.seen, Names{"aten::neg"});
  EXPECT_EQ(later.seen, Names{"aten::cos"});
}

}  // namespace
}  // namespace torchtap::testing
