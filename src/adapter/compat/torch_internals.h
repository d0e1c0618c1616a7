// The private members and layouts that the recorder uses from torch, with the differences between
// torch versions. If torch changes any of them, the adapter fails to compile or fails its
// self-test: see probes.cpp. Private names are in torch_names.h.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/TensorImpl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <variant>

#include "adapter/compat/expose.h"
#include "adapter/compat/torch_names.h"

#ifndef NDEBUG
#error "RecordFunction's layout depends on NDEBUG: define it, as torch's own build does"
#endif

// ATen/autocast_mode.h declares these, but includes every operator, which doubles a build's time.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool enabled);
}  // namespace at::autocast

namespace torchtap::adapter {
namespace exposed {

TORCHTAP_EXPOSE(Callee, &at::RecordFunction::fn_);
TORCHTAP_EXPOSE(OperatorDef, &c10::OperatorHandle::operatorDef_);
TORCHTAP_EXPOSE(ComputeKernel, &c10::impl::OperatorEntry::computeDispatchTableEntryWithDebug);
TORCHTAP_EXPOSE(Device, &c10::TensorImpl::device_opt_);

}  // namespace exposed

// Null unless the event is an operator call. The public accessors would copy strings.
inline const c10::FunctionSchema* schema_of(const at::RecordFunction& event) {
  const auto* schema =
      std::get_if<at::RecordFunction::schema_ref_t>(&(event.*member(exposed::Callee{})));
  return schema != nullptr ? &schema->get() : nullptr;
}

// The name of an event that is not an operator call.
inline std::string_view name_of(const at::RecordFunction& event) {
  const auto* name = std::get_if<std::string>(&(event.*member(exposed::Callee{})));
  return name != nullptr ? std::string_view(*name) : std::string_view();
}

inline const c10::impl::OperatorEntry& entry_of(const c10::OperatorHandle& handle) {
  return (handle.*member(exposed::OperatorDef{}))->op;
}

// Whether the operator is from native_functions.yaml, and so is never deregistered.
inline bool is_built_in(const c10::OperatorHandle& handle) {
  return is_torch_name("dispatcher.built_in", handle.debug());
}

// For an argument or a result of a schema: `Tensor(a!)` is written, and `Tensor(a)` is a view.
inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}
inline bool is_viewed(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && !argument.alias_info()->isWrite();
}

// The kind of an argument's type, whether or not it is optional. It tells a dtype from an int.
inline c10::TypeKind kind_of(const c10::Argument& argument) {
  const c10::Type& type = *argument.real_type();
  return type.kind() == c10::TypeKind::OptionalType ? type.containedType(0)->kind() : type.kind();
}

// Whether a replay may run the operator. Only ATen's own are known not to touch files, processes or
// the network, and of those only the ones that take or return tensors, and map no file.
inline bool computes_on_tensors(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  const auto holds_tensors = [](const c10::Argument& argument) {
    const c10::Type* type = argument.type().get();
    while (!type->containedTypes().empty()) type = type->containedTypes()[0].get();
    return type->kind() == c10::TypeKind::TensorType;
  };
  return schema.name().starts_with("aten::") && is_built_in(handle) &&
         !is_torch_name("op.maps_file", schema.name()) &&
         (std::ranges::any_of(schema.arguments(), holds_tensors) ||
          std::ranges::any_of(schema.returns(), holds_tensors));
}

// Reads the field directly, because TensorImpl::device() can call into Python.
inline std::optional<c10::Device> device_of(const c10::TensorImpl& tensor) {
  return tensor.*member(exposed::Device{});
}

// The public accessors throw for some storages, and materialise copy-on-write ones.
inline const uint8_t* raw_data_of(c10::StorageImpl& storage) {
  return static_cast<const uint8_t*>(storage._mutable_data_ptr_no_checks().get());
}

// The tensor inside a torch.func.grad wrapper, or null for any other tensor. The wrapper's header
// needs a JSON library that torch's wheels lack, so its layout is repeated here.
inline const c10::TensorImpl* unwrap_grad_wrapper(const c10::TensorImpl& tensor) {
  struct Layout : c10::TensorImpl {
    at::Tensor value;
  };
  if (!is_torch_name("autograd.grad_wrapper_type", typeid(tensor).name())) return nullptr;
  return static_cast<const Layout&>(tensor).value.unsafeGetTensorImpl();
}

// The kernel that the dispatcher runs for one key, and torch's description of its kind. This is one
// row of dumpComputedTable().
inline std::pair<const c10::impl::AnnotatedKernel&, std::string_view> computed_slot(
    const c10::impl::OperatorEntry& entry, c10::DispatchKey key) {
  return (entry.*member(exposed::ComputeKernel{}))(c10::Dispatcher::singleton(), key);
}

struct ComputedKernel {
  bool valid;
  bool fallthrough;
  bool composite;           // CompositeImplicitAutograd, or its variant for nested tensors.
  bool fallback;            // The key's fallback for all operators.
  bool generated_autograd;  // An autograd kernel that torch generates.
  bool generated_for_cpu;   // torch's own kernel for the CPU, or for counting writes in place.
};

inline ComputedKernel computed_kernel(const c10::impl::OperatorEntry& entry, c10::DispatchKey key) {
  const auto [slot, kind] = computed_slot(entry, key);
  return {slot.kernel.isValid(),
          slot.kernel.isFallthrough(),
          is_torch_name("dispatcher.composite", kind) ||
              is_torch_name("dispatcher.nested_composite", kind),
          is_torch_name("dispatcher.fallback", kind),
          is_torch_name("dispatcher.generated_autograd", slot.debug),
          is_torch_name("dispatcher.generated_cpu", slot.debug) ||
              is_torch_name("dispatcher.generated_in_place", slot.debug)};
}

// The Python names of layouts and memory formats, in the order of their codes.
inline constexpr std::array<std::pair<c10::Layout, std::string_view>, 8> kLayoutNames{{
    {c10::kStrided, "strided"},
    {c10::kSparse, "sparse_coo"},
    {c10::kSparseCsr, "sparse_csr"},
    {c10::kMkldnn, "_mkldnn"},
    {c10::kSparseCsc, "sparse_csc"},
    {c10::kSparseBsr, "sparse_bsr"},
    {c10::kSparseBsc, "sparse_bsc"},
    {c10::kJagged, "jagged"},
}};
inline constexpr std::array<std::pair<c10::MemoryFormat, std::string_view>, 4> kMemoryFormatNames{{
    {c10::MemoryFormat::Contiguous, "contiguous_format"},
    {c10::MemoryFormat::Preserve, "preserve_format"},
    {c10::MemoryFormat::ChannelsLast, "channels_last"},
    {c10::MemoryFormat::ChannelsLast3d, "channels_last_3d"},
}};

consteval bool is_in_order_of_codes(const auto& names) {
  size_t next = 0;
  return std::ranges::all_of(
      names, [&](const auto& name) { return static_cast<size_t>(name.first) == next++; });
}
static_assert(is_in_order_of_codes(kLayoutNames), "torch has renumbered its layouts");
static_assert(is_in_order_of_codes(kMemoryFormatNames), "torch has renumbered its memory formats");

// Keys whose kernels hand the call to a mode or subclass written in Python.
inline bool is_handler_key(c10::DispatchKey key) {
  return key == c10::DispatchKey::Python || key == c10::DispatchKey::PythonDispatcher ||
         key == c10::DispatchKey::PreDispatch;
}

// Keys above the backends whose kernels redispatch the same call. The kernels of the other keys
// above the backends make new calls instead.
inline bool is_redispatching_key(c10::DispatchKey key) {
  const auto is_named = []<typename Key>(Key candidate) {
    if constexpr (requires { Key::Named; })
      return candidate == Key::Named;  // Gone from torch 2.13 on.
    return false;
  };
  return key == c10::DispatchKey::ADInplaceOrView || key == c10::DispatchKey::BackendSelect ||
         key == c10::DispatchKey::PythonTLSSnapshot || key == c10::DispatchKey::Tracer ||
         is_named(key);
}

}  // namespace torchtap::adapter
