// The adapter's side of the self-test. It exports the table of names, and probes the real torch
// wherever torchtap relies on its private parts. Probing defines operators and runs autograd, so it
// must run in a throwaway process.
#include <ATen/ops/ones.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "adapter/compat/torch_internals.h"
#include "adapter/compat/torch_names.h"

namespace torchtap::adapter {
namespace {

// Lines of "SUBJECT\tTEXT".
std::string& probe_output() {
  static std::string output;
  return output;
}

void observe(std::string_view subject, std::string_view text) {
  probe_output().append(subject).append("\t").append(text.substr(0, text.find('\n'))).append("\n");
}

void require_layout(bool holds, std::string_view what) {
  if (!holds) observe("broken", what);
}

void pass_through(const c10::OperatorHandle& /*op*/, torch::jit::Stack* /*stack*/) {}

// How the dispatcher describes the slot `asked` of an operator that has kernels for `keys`.
std::string describe_slot(std::initializer_list<c10::DispatchKey> keys, c10::DispatchKey asked) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const c10::FunctionSchema schema = torch::jit::parseSchema("torchtap::probe(Tensor x) -> Tensor");
  const auto definition = dispatcher.registerDef(schema, "probe");
  std::vector<c10::RegistrationHandleRAII> kernels;
  for (const c10::DispatchKey key : keys) {
    kernels.push_back(dispatcher.registerImpl(
        schema.operator_name(), key, c10::KernelFunction::makeFromBoxedFunction<&pass_through>(),
        std::nullopt, nullptr, "probe"));
  }
  const c10::OperatorHandle handle = dispatcher.findSchemaOrThrow("torchtap::probe", "");
  require_layout(!is_built_in(handle),
                 "an operator that a library defines is mistaken for a built-in one");
  return std::string(computed_slot(entry_of(handle), asked).second);
}

void probe_dispatcher() {
  using Key = c10::DispatchKey;
  observe("dispatcher.composite", describe_slot({Key::CompositeImplicitAutograd}, Key::CPU));
  observe("dispatcher.nested_composite",
          describe_slot({Key::CompositeImplicitAutogradNestedTensor}, Key::NestedTensorCPU));
  observe("dispatcher.batched_composite",
          describe_slot({Key::FuncTorchBatchedDecomposition}, Key::FuncTorchBatched));
  observe("dispatcher.explicit_composite",
          describe_slot({Key::CompositeExplicitAutograd}, Key::CPU));
  observe("dispatcher.fallback", describe_slot({}, Key::BackendSelect));
  observe("dispatcher.ambiguous",
          describe_slot({Key::CompositeImplicitAutograd, Key::SparseCPU}, Key::AutogradOther));

  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const c10::OperatorHandle add = dispatcher.findSchemaOrThrow("aten::add", "Tensor");
  require_layout(entry_of(add).operator_name() == add.operator_name(),
                 "the layout of OperatorHandle differs from torch's headers");
  observe("dispatcher.built_in", add.debug());
  observe("dispatcher.kernel_source", computed_slot(entry_of(add), Key::CPU).first.debug);
  observe("dispatcher.generated_autograd",
          computed_slot(entry_of(add), Key::AutogradCPU).first.debug);
  observe("dispatcher.generated_cpu", computed_slot(entry_of(add), Key::CPU).first.debug);
  const c10::OperatorHandle in_place = dispatcher.findSchemaOrThrow("aten::add_", "Tensor");
  observe("dispatcher.generated_in_place",
          computed_slot(entry_of(in_place), Key::ADInplaceOrView).first.debug);

  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) observe("op", name.name);
  const c10::OperatorHandle norm = dispatcher.findSchemaOrThrow("aten::native_batch_norm", "");
  for (const c10::Argument& argument : norm.schema().arguments()) {
    observe("argument.batch_norm_statistic", argument.name());
  }
}

// The recorder reads an event's private fields. They must agree with the public accessors.
std::unique_ptr<at::ObserverContext> probe_event(const at::RecordFunction& event) {
  const c10::FunctionSchema* schema = schema_of(event);
  require_layout((schema != nullptr ? schema->name() : name_of(event)) == event.name(),
                 "the layout of RecordFunction differs from torch's headers");
  observe(schema != nullptr ? "called" : "range", event.name());
  return nullptr;
}

void probe_events() {
  const at::Tensor leaf = at::ones({1}).set_requires_grad(true);
  require_layout(device_of(*leaf.unsafeGetTensorImpl()) == leaf.device(),
                 "the layout of TensorImpl differs from torch's headers");
  const at::CallbackHandle callback =
      at::addThreadLocalCallback(at::RecordFunctionCallback(&probe_event));
  leaf.neg().backward();
  at::removeCallback(callback);
}

}  // namespace
}  // namespace torchtap::adapter

// Lines of "ROLE\tTEXT".
extern "C" [[gnu::visibility("default")]] const char* torchtap_torch_names() {
  static const std::string table = [] {
    std::string text;
    for (const torchtap::adapter::TorchName& name : torchtap::adapter::kTorchNames) {
      text.append(name.role).append("\t").append(name.text).append("\n");
    }
    return text;
  }();
  return table.c_str();
}

// Lines of "SUBJECT\tTEXT". The subject "broken" reports a failure. Call it without the GIL.
extern "C" [[gnu::visibility("default")]] const char* torchtap_probe_torch() {
  using namespace torchtap::adapter;
  probe_output().clear();
  for (const auto probe : {&probe_dispatcher, &probe_events}) {
    try {
      probe();
    } catch (const std::exception& error) {
      observe("broken", error.what());
    }
  }
  return probe_output().c_str();
}
