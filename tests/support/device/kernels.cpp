// The one kernel behind every operator that computes.
//
// A dry run gives the results' shapes. The kernel allocates the results on the device, queues the
// CPU's kernel on host aliases of the arguments, and returns. Where no dry run can stand for the
// real one, the kernel waits for the stream and runs the CPU's kernel at once.

#include <algorithm>
#include <cstring>

#include "call.h"
#include "counts.h"
#include "dry_run.h"
#include "host.h"
#include "registry.h"
#include "sim.h"
#include "streams.h"
#include "tensors.h"

namespace sim {
namespace {

bool is_foreach(const c10::OperatorHandle& op) {
  return op.operator_name().name.starts_with("aten::_foreach_");
}

// As on CUDA, the only CPU tensors that a kernel takes are scalars and indices.
bool has_host_operand(const Call& call) {
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (call.arguments[i].isOptionalTensorList()) continue;
    Tensors tensors;
    collect_tensors(call.arguments[i], tensors);
    for (const at::Tensor& tensor : tensors) {
      if (is_on_device(tensor)) continue;
      if (tensor.dim() > 0 || is_written(call.op.schema().arguments()[i])) return true;
    }
  }
  return false;
}

bool draws_random_numbers(const c10::OperatorHandle& op) {
  // Attention has the tag for its dropout, which the CPU's fused kernel does not support.
  return op.hasTag(at::Tag::nondeterministic_seeded) &&
         op.operator_name().name != "aten::_scaled_dot_product_flash_attention_for_cpu";
}

bool host_needs_values(const Call& call) {
  if (call.op.operator_name().name == "aten::index") {
    Tensors indices;
    collect_tensors(call.arguments[1], indices);
    return std::ranges::any_of(indices, [](const at::Tensor& index) {
      return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
  }
  return call.op.hasTag(at::Tag::dynamic_output_shape) ||
         std::ranges::any_of(call.op.schema().returns(), [](const c10::Argument& result) {
           const auto kind = result.type()->kind();
           return kind != c10::TypeKind::TensorType && kind != c10::TypeKind::ListType;
         });
}

bool have_same_layout(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides();
}

// Gives the device tensors of a call the outcome's layouts, and returns the call's results.
c10::Stack prepare_results(const Call& call, const Outcome& outcome) {
  const Tensors written = call.written();
  for (size_t i = 0; i < written.size(); ++i) {
    const at::Tensor& model = outcome.written[i];
    if (!have_same_layout(written[i], model)) {
      set_layout(written[i], model.sizes(), model.strides());
    }
  }
  const auto allocate_like = [&](const at::Tensor& model) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        model.layout() == at::kStrided && !model.is_nested() && !model.is_quantized(),
        "sim has only dense tensors, so it cannot run ", call.op.operator_name());
    return allocate(model.sizes(), model.strides(), model.scalar_type());
  };
  const c10::FunctionSchema& schema = call.op.schema();
  c10::Stack results;
  for (size_t i = 0; i < outcome.results.size(); ++i) {
    const c10::Argument& result = schema.returns()[i];
    if (is_written(result)) {
      const auto same = std::ranges::find_if(schema.arguments(), [&](const c10::Argument& other) {
        return is_written(other) && *other.alias_info() == *result.alias_info();
      });
      results.push_back(call.arguments.at(same - schema.arguments().begin()));
    } else {
      results.push_back(map_tensors(outcome.results[i], allocate_like));
    }
  }
  return results;
}

// What a call creates, then what it writes.
Tensors outputs_of(const Call& call, const c10::Stack& results) {
  Tensors outputs = call.created(results);
  for (at::Tensor& tensor : call.written()) outputs.push_back(std::move(tensor));
  return outputs;
}

void store(const at::Tensor& value, const at::Tensor& target) {
  TORCH_CHECK(value.sizes() == target.sizes(), "a result has sizes ", value.sizes(),
              ", but the dry run gave ", target.sizes());
  if (value.numel() == 0) return;
  const bool same_layout = have_same_layout(value, target);
  if (same_layout && value.const_data_ptr() == target.const_data_ptr()) return;
  if (same_layout && value.is_non_overlapping_and_dense() && !value.is_conj() && !value.is_neg()) {
    std::memcpy(target.mutable_data_ptr(), value.const_data_ptr(), span_bytes(value));
  } else {
    // The clone is for a kernel that has restrided an `out=` tensor within the same memory.
    target.copy_(value.clone());
  }
}

void make_wrong(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return;
  const at::Tensor first = tensor.as_strided({}, {});
  first.scalar_type() == at::kBool ? first.logical_not_() : first.add_(1);
}

// Queues a function that computes the call's outputs on the host, and stores them on the device.
void launch_kernel(const Call& call, const c10::Stack& results, std::function<Tensors()> compute) {
  Tensors targets = outputs_of(call, results);
  for (at::Tensor& target : targets) target = host_alias(target);
  const std::string name = c10::toString(call.op.operator_name());
  launch(name,
         [compute = std::move(compute), targets = std::move(targets), wrong = is_wrong(name)] {
           const Tensors values = compute();
           for (size_t i = 0; i < targets.size(); ++i) store(values.at(i), targets[i]);
           if (wrong && !targets.empty()) make_wrong(targets[0]);
         });
}

c10::Stack run_later(const Call& call, const Outcome& outcome) {
  c10::Stack results = prepare_results(call, outcome);
  launch_kernel(call, results,
                [host = call.on_host(host_alias)] { return outputs_of(host, host.run()); });
  return results;
}

c10::Stack run_at_once(const Call& call) {
  // A GPU draws random numbers without a wait, so a test must not see this one in the counts.
  if (!draws_random_numbers(call.op)) count("waits");
  wait_for(end_of(current_stream()));
  const Call host = call.on_host(host_alias);
  const Outcome outcome{host.run(), host.written()};
  c10::Stack results = prepare_results(call, outcome);
  Tensors values = outputs_of(host, outcome.results);
  if (values.empty()) {
    count_launch(c10::toString(call.op.operator_name()));
  } else {
    // Stored in the stream's order: since the wait, another thread may have queued a kernel on a
    // block, and freed the block for these results to take.
    launch_kernel(call, results, [values = std::move(values)] { return values; });
  }
  return results;
}

void run_cpu_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  const size_t arity = op.schema().arguments().size();
  const Call call{op, torch::jit::last(*stack, arity).vec()};
  if (has_host_operand(call)) {
    TORCH_CHECK(is_foreach(op), "Expected all tensors to be on the same device, but ",
                op.operator_name(), " got tensors on sim:0 and on cpu");
    // CUDA too falls back to a call for each tensor.
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    return;
  }
  for (const at::Tensor& tensor : call.written()) {
    // Gives a copy-on-write storage memory of its own.
    tensor.storage().mutable_data();
    // torch leaves this to the kernels of _foreach_ operators.
    if (is_foreach(op)) tensor.unsafeGetTensorImpl()->bump_version();
  }
  const HostScope host;
  const auto outcome =
      draws_random_numbers(op) || host_needs_values(call) ? nullptr : dry_run(call);
  c10::Stack results = outcome == nullptr ? run_at_once(call) : run_later(call, *outcome);
  torch::jit::drop(*stack, arity);
  std::ranges::move(results, std::back_inserter(*stack));
}

bool is_one_launch(const c10::OperatorHandle& op) {
  const auto& [name, overload] = op.operator_name();
  if (!name.starts_with("aten::")) return false;
  if (op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return true;
  // These are composites on the CPU. Their `out=` forms are composites everywhere.
  return !overload.ends_with("out") &&
         (is_foreach(op) || name == "aten::convolution" || name == "aten::convolution_backward");
}

}  // namespace

void register_cpu_kernels() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findSchema(name); op && is_one_launch(*op)) {
      implement(c10::toString(name), torch::CppFunction::makeFromBoxedFunction<&run_cpu_kernel>());
    }
  }
}

}  // namespace sim
