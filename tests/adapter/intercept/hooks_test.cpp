// See Note [Changing slots while other threads dispatch].
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <thread>
#include <utility>

#include "support.h"

namespace torchtap::testing {
namespace {

// A kernel that crashes or gives a wrong result unless it is called with its own functor.
struct AddOffset final : c10::OperatorKernel {
  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/,
                  c10::Stack* stack) const {
    stack->back() = stack->back().toInt() + offset;
  }

  int64_t offset = 100;
};

// Operators with each kind of BackendSelect kernel that ATen's factories do not cover.
torch::Library define_backend_selectors() {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;
  torch::Library library(torch::Library::FRAGMENT, "slots", std::nullopt, __FILE__, __LINE__);
  library.def("stateful(int x) -> int");
  library.impl("stateful", torch::dispatch(kKey, torch::CppFunction::makeFromBoxedFunctor(
                                                     std::make_unique<AddOffset>())));
  library.def("skips(int x) -> int");
  library.impl("skips", torch::dispatch(kKey, torch::CppFunction::makeFallthrough()));
  library.impl("skips", torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd,
                                        [](int64_t x) { return x + 100; }));
  return library;
}

// Runs `action` in the next call of `op` on this thread, after the dispatcher has chosen the slot
// and before it loads the slot's kernel. That is where torch runs observers.
class BeforeKernel {
 public:
  BeforeKernel(std::string op, std::function<void()> action)
      : op_(std::move(op)), action_(std::move(action)) {
    current = this;
  }
  BeforeKernel(const BeforeKernel&) = delete;
  BeforeKernel& operator=(const BeforeKernel&) = delete;
  ~BeforeKernel() {
    at::removeCallback(callback_);
    EXPECT_EQ(action_, nullptr) << op_ << " was not called";
  }

 private:
  static std::unique_ptr<at::ObserverContext> observe(const at::RecordFunction& event) {
    if (current->action_ && event.name() == current->op_) std::exchange(current->action_, {})();
    return nullptr;
  }

  static inline BeforeKernel* current = nullptr;

  std::string op_;
  std::function<void()> action_;
  at::CallbackHandle callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(&observe));
};

TEST(Hooks, ACallSurvivesDetachingBetweenItsLookupAndItsKernel) {
  const torch::Library library = define_backend_selectors();
  for (const char* op : {"slots::stateful", "slots::skips"}) {
    Listener listener({.ops = {op}});
    std::optional<ModeScope> scope(std::in_place, listener);
    const BeforeKernel detach(op, [&] { scope.reset(); });
    EXPECT_EQ(call_operator(op, {1})[0].toInt(), 101);
  }
}

TEST(Hooks, InnerCallsStayHiddenWhenAnotherThreadHooksAllOperatorsDuringTheKernel) {
  Listener listener({.ops = {"aten::empty*", "aten::fill_"}});
  Listener all;
  const ModeScope scope(listener);
  std::optional<ModeScope> other;
  const BeforeKernel attach("aten::empty",
                            [&] { std::thread([&] { other.emplace(all); }).join(); });
  at::ones({2});
  EXPECT_EQ(listener.seen, Names{});
}

TEST(Hooks, AKernelThatIsRegisteredBetweenTwoScopesDoesNotHideItsOperator) {
  torch::Library library(torch::Library::FRAGMENT, "slots", std::nullopt, __FILE__, __LINE__);
  library.def("late(int x) -> int");
  Listener listener;
  {
    const ModeScope first(listener);
  }
  library.impl("late",
               torch::dispatch(c10::DispatchKey::BackendSelect, [](int64_t x) { return x + 1; }));
  {
    const ModeScope second(listener);
    EXPECT_EQ(call_operator("slots::late", {1})[0].toInt(), 2);
  }
  EXPECT_EQ(call_operator("slots::late", {2})[0].toInt(), 3);
  EXPECT_EQ(listener.seen, Names{"slots::late"});
}

TEST(Hooks, AKernelsDestructorMayEndAScope) {
  Listener listener({.ops = {"aten::sin"}});
  {
    torch::Library library(torch::Library::FRAGMENT, "slots", std::nullopt, __FILE__, __LINE__);
    library.def("holds(int x) -> int",
                [scope = std::make_shared<ModeScope>(listener)](int64_t x) { return x; });
  }
  ramp({1}).sin();
  EXPECT_EQ(listener.seen, Names{});
}

TEST(Hooks, CallsStayCorrectWhileOtherThreadsEnterScopesAndRegisterKernels) {
  const torch::Library library = define_backend_selectors();
  const at::Tensor x = ramp({2});
  const auto find = [](const char* name) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  };
  const std::array custom{find("slots::stateful"), find("slots::skips")};
  const auto call_unboxed = [&] {
    EXPECT_EQ(at::ones({2}).add(x).to(at::kDouble).as_strided({}, {}, 1).item<double>(), 2);
    for (const auto& op : custom) EXPECT_EQ(op.typed<int64_t(int64_t)>().call(1), 101);
  };
  const auto call_boxed = [&] {
    EXPECT_EQ(call_operator("aten::ones", {std::vector<int64_t>{3}})[0].toTensor().numel(), 3);
    for (const auto& op : custom) {
      Values stack{1};
      op.callBoxed(stack);
      EXPECT_EQ(stack[0].toInt(), 101);
    }
  };
  const auto call_under_own_mode = [&] {
    Listener listener({.ops = {"aten::empty*", "aten::fill_", "slots::stateful"}});
    const ModeScope scope(listener);
    at::ones({2}).sum();
    at::empty({1});
    call_operator("slots::stateful", {1});
    EXPECT_EQ(listener.seen, (Names{"aten::empty.memory_format", "slots::stateful"}));
  };
  // An override of a key that is otherwise skipped changes the same mask as the hook does.
  const auto register_kernel = [&] {
    constexpr c10::DispatchKey kKey = c10::DispatchKey::AutocastCPU;
    const Override answer("aten::cos", kKey, [&](Call& call) { call.set_results({x}); });
    const c10::impl::ForceDispatchKeyGuard on(c10::DispatchKeySet(kKey), {});
    EXPECT_TRUE(x.cos().is_same(x));
  };

  constexpr int kRounds = 10;
  std::array<std::atomic<int>, 4> rounds{};
  std::vector<std::jthread> threads;
  for (const auto& work : std::initializer_list<std::function<void()>>{
           call_unboxed, call_boxed, call_under_own_mode, register_kernel}) {
    threads.emplace_back([work, &count = rounds[threads.size()]](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++count) work();
    });
  }
  Listener some({.ops = {"aten::ones", "aten::_to_copy", "aten::cos", "slots::*"}});
  Listener all;
  const auto is_behind = [](const std::atomic<int>& count) { return count < kRounds; };
  for (int round = 0; round < kRounds || std::ranges::any_of(rounds, is_behind); ++round) {
    for (int repeat = 0; repeat < 20; ++repeat) const ModeScope scope(some);
    const ModeScope scope(all);
  }
  threads.clear();
  EXPECT_EQ(some.seen, Names{});
  EXPECT_EQ(all.seen, Names{});
}

}  // namespace
}  // namespace torchtap::testing
