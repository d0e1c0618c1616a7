#include "core/questions/coverage/call_verdict.h"

#include "core/output/json.h"
#include "format/value_reader.h"

namespace torchtap::questions::coverage {
namespace {

template <typename Test>
bool any_value(Words values, const Test& test) {
  for (ValueReader reader(values); !reader.done();) {
    if (test(reader.value())) return true;
  }
  return false;
}

// For an operator tagged `dynamic_output_shape`: whether these arguments fix the result's shape.
//   x[indices] and x.repeat_interleave(n, output_size=4) run on meta tensors; x[x > 0] does not.
bool has_static_result(const Call& call) {
  const auto is_given = [](const Value& value) { return value.tag != Tag::kNone; };
  const auto is_mask = [&](const Value& value) {
    return value.tag == Tag::kTensor &&
           one_of(call.header().dtypes[value.tensor().dtype], {"bool", "uint8"});
  };
  if (call.op().name == "aten::index") return !any_value(argument_named(call, "indices"), is_mask);
  const auto is_list = [](const Value& value) { return value.is_sequence(); };
  return any_value(argument_named(call, "output_size"), is_given) ||
         any_value(argument_named(call, "target_lengths"), is_list);
}

// The Python code of torch.nn's transformer layers takes this fast path only on some devices.
bool is_skipped_fast_path(const Key& key, std::string_view name) {
  return !one_of(key.device, {"CPU", "CUDA", "XPU", "PrivateUse1"}) &&
         one_of(name, {"aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention",
                       "aten::_nested_tensor_from_mask", "aten::to_padded_tensor",
                       "aten::_nested_tensor_from_mask_left_aligned"});
}

std::string_view layout_of(const Call& call) {
  const SegmentHeader& names = call.header();
  const bool is_factory = call.arguments->tensor_count == 0;
  std::string_view found;
  any_value(call.arguments->values, [&](const Value& value) {
    std::string_view layout;
    std::string_view dtype;
    if (value.tag == Tag::kTensor) {
      layout = names.layouts[value.tensor().layout];
      dtype = names.dtypes[value.tensor().dtype];
      if ((value.tensor().flags & TensorType::kNested) != 0) found = "NestedTensor";
    }
    if (value.tag == Tag::kLayout) layout = names.layouts[value.operand];
    if (value.tag == Tag::kDtype && is_factory) dtype = names.dtypes[value.operand];
    if (layout.starts_with("sparse")) found = layout == "sparse_coo" ? "Sparse" : "SparseCsr";
    if (layout == "_mkldnn") found = "Mkldnn";
    if (dtype.starts_with("qint") || dtype.starts_with("quint")) found = "Quantized";
    return !found.empty();
  });
  return found;
}

Verdict judge_call(const Backend& backend, const Call& call) {
  const Operator& op = call.op();
  Verdict verdict = backend.judge(op.name, op.overload, layout_of(call));
  if (verdict.lacks() && backend.list() != nullptr && is_bookkeeping(op.name)) {
    return {Kernel::kComposite, {}};
  }
  if (backend.list() != nullptr) {
    return backend.judge_dtypes(verdict, op.name, op.overload, dtypes_of(call));
  }
  if (!verdict.lacks() || backend.key() == nullptr) return verdict;
  if (is_skipped_fast_path(*backend.key(), op.name)) {
    return {Kernel::kUnknown,
            concat({"torch.nn does not take this fast path on ", backend.name(),
                    "; record after torch.backends.mha.set_fastpath_enabled(False)"})};
  }
  const Op* known = backend.catalog().find(op.name, op.overload);
  if (backend.is_meta() && known != nullptr && known->has_tag("dynamic_output_shape") &&
      has_static_result(call)) {
    return {Kernel::kOwn, {}};
  }
  return verdict;
}

bool is_cpu_only(const Backend& backend, std::string_view name) {
  // vmap is assumed to run on the CPU.
  if (backend.is_vmap() || (backend.key() != nullptr && backend.key()->device == "CPU")) {
    return false;
  }
  for (const char* part : {"mkldnn", "onednn", "mkl::", "nnpack", "_for_cpu", "_cpu_fallback",
                           "slow_conv", "thnn_conv"}) {
    if (has_part(name, part)) return true;
  }
  return false;
}

bool has_tensor_flag(const Call& call, unsigned flags) {
  return any_value(call.arguments->values, [&](const Value& value) {
    return value.tag == Tag::kTensor && (value.tensor().flags & flags) != 0;
  });
}

bool is_run_by_subclass(const Catalog& catalog, const Call& call) {
  if (!has_tensor_flag(call, TensorType::kSubclass)) return false;
  const Op* op = catalog.find(call.op().name, call.op().overload);
  const Key* cpu = catalog.find_key(concat({layout_of(call), "CPU"}));
  return op != nullptr && cpu != nullptr && kernel_of(*op, *cpu) == Kernel::kNone;
}

// Tensors with no dimensions do not count, because PyTorch wraps Python floats in such tensors.
bool has_float64(const Call& call) {
  return any_value(call.arguments->values, [&](const Value& value) {
    if (value.tag == Tag::kDtype) return call.header().dtypes[value.operand] == "float64";
    return value.tag == Tag::kTensor && value.tensor().rank > 0 &&
           call.header().dtypes[value.tensor().dtype] == "float64";
  });
}

}  // namespace

CallFacts facts_of(const Backend& backend, const Call& call) {
  CallFacts facts;
  facts.op = backend.catalog().find(call.op().name, call.op().overload);
  facts.layout = layout_of(call);
  facts.verdict = judge_call(backend, call);
  facts.cpu_only = is_cpu_only(backend, call.op().name) && facts.verdict.kernel != Kernel::kOwn;
  facts.by_subclass = is_run_by_subclass(backend.catalog(), call);
  facts.has_wrapper = has_tensor_flag(call, TensorType::kSubclass | TensorType::kWrapped);
  facts.has_float64 = has_float64(call);
  facts.reads_values = facts.op != nullptr && facts.op->has_tag("data_dependent_output");
  return facts;
}

catalog::TensorDtypes dtypes_of(const Call& call) {
  catalog::TensorDtypes tensors;
  const auto add = [&](std::string_view name, Words values) {
    for_each_tensor(values, [&](const Value& tensor) {
      tensors.emplace_back(name, call.header().dtypes[tensor.tensor().dtype]);
    });
  };
  for (const Argument& argument : arguments_of(call)) add(argument.parameter->name, argument.words);
  if (tensors.empty() && call.finished()) add("out", call.results->values);
  return tensors;
}

bool is_bookkeeping(std::string_view name) {
  return one_of(name,
                {"aten::lift_fresh", "aten::lift", "aten::detach", "aten::detach_", "aten::alias"});
}

std::string signature_key(const Call& call) {
  const Words words = call.arguments->values;
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

std::string call_object(const Call& call, uint64_t index) {
  Numbering numbering;
  Entry entry = numbering.enter(call);
  entry.index = index;
  std::string object;
  append_json(object, entry);
  object.pop_back();  // The newline.
  return object;
}

}  // namespace torchtap::questions::coverage
