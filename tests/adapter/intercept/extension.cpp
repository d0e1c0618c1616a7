// The C++ API in a Python process.
#include <torchtap/functional.h>
#include <torchtap/kernels.h>

#include "../../../benchmarks/native_mode.cpp"  // NOLINT(bugprone-suspicious-include)
#include "../../../examples/cpp/logging_tensor.h"

extern "C" torchtap::FunctionalVariant* functional_variant(const char* op) {
  return new torchtap::FunctionalVariant(op);
}

extern "C" void drop_functional_variant(torchtap::FunctionalVariant* variant) { delete variant; }

extern "C" size_t active_mode_count() { return torchtap::active_modes().size(); }

namespace {

// Answers symbolic queries itself: it claims to be the first row of its inner tensor.
struct FirstRow : torchtap::Wrapper {
  using Wrapper::Wrapper;
  void handle(torchtap::Call& /*call*/) override {}
  std::unique_ptr<Wrapper> rewrap(std::vector<at::Tensor> inner) const override {
    return std::make_unique<FirstRow>(std::move(inner));
  }
  c10::SymIntArrayRef sym_sizes() const override { return inner()[0].sym_sizes().slice(1); }
  c10::SymIntArrayRef sym_strides() const override { return inner()[0].sym_strides().slice(1); }
};

// A composite, so that no Python mode takes the call.
torchtap::Definition on_tensor(const std::string& name,
                               std::function<at::Tensor(const at::Tensor&)> function) {
  return {"native::" + name + "(Tensor x) -> Tensor",
          [function = std::move(function)](torchtap::Call& call) {
            call.set_results({function(call.argument("x").toTensor())});
          },
          c10::DispatchKey::CompositeImplicitAutograd};
}

}  // namespace

// The operators of torch.ops.native, which last until they are dropped.
extern "C" std::vector<torchtap::Definition>* define_operators() {
  using namespace torchtap;
  const auto log = std::make_shared<std::vector<std::string>>();
  const Handler returns_nothing = [](Call& call) { call.set_results({}); };
  return new std::vector<Definition>{
      on_tensor("wrap", [log](const at::Tensor& x) { return wrap<LoggingTensor>(x, log); }),
      on_tensor("first_row", [](const at::Tensor& x) { return wrap<FirstRow>(std::vector{x}); }),
      on_tensor("unwrap", [](const at::Tensor& x) { return wrapper_of(x)->inner().front(); }),
      Definition("native::area(SymInt[] sizes, SymInt times=1) -> SymInt",
                 [](Call& call) {
                   c10::SymInt area = call.argument("times").toSymInt();
                   for (const auto& size : call.argument("sizes").toSymIntVector()) area *= size;
                   call.set_results({area});
                 }),
      Definition("native::removable() -> ()", returns_nothing),
      Definition("native::kept() -> ()", c10::AliasAnalysisKind::CONSERVATIVE, returns_nothing),
  };
}

extern "C" void drop_operators(std::vector<torchtap::Definition>* operators) { delete operators; }
