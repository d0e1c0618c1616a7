// Everything that the recorder takes from torch beyond its public C++ API, and the place for
// differences between torch versions. If torch changes any of it the adapter fails to compile.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <variant>

#ifndef NDEBUG
#error "RecordFunction's layout depends on NDEBUG: define it, as torch's own build does"
#endif

namespace torchtap {
namespace exposed {

// Access checks do not apply to the arguments of an explicit instantiation.
template <typename Name, auto kMember>
struct Expose {
  friend constexpr auto member(Name /*name*/) { return kMember; }
};

struct Callee {
  friend constexpr auto member(Callee);
};
struct Definition {
  friend constexpr auto member(Definition);
};
struct ComputeKernel {
  friend constexpr auto member(ComputeKernel);
};
struct Device {
  friend constexpr auto member(Device);
};

template struct Expose<Callee, &at::RecordFunction::fn_>;
template struct Expose<Definition, &c10::OperatorHandle::operatorDef_>;
template struct Expose<ComputeKernel,
                       &c10::impl::OperatorEntry::computeDispatchTableEntryWithDebug>;
template struct Expose<Device, &c10::TensorImpl::device_opt_>;

}  // namespace exposed

// Null for an event that is no operator call. The public accessors copy strings.
inline const c10::FunctionSchema* schema_of(const at::RecordFunction& event) {
  const auto* schema =
      std::get_if<at::RecordFunction::schema_ref_t>(&(event.*member(exposed::Callee{})));
  return schema != nullptr ? &schema->get() : nullptr;
}

// For an event that is no operator call.
inline std::string_view name_of(const at::RecordFunction& event) {
  const auto* name = std::get_if<std::string>(&(event.*member(exposed::Callee{})));
  return name != nullptr ? std::string_view(*name) : std::string_view();
}

// Before torch could be asked this, the answer is no.
inline bool is_capturing_graph(c10::Device device) {
  if (device.is_cpu()) return false;
  return [](const auto& stream) {
    if constexpr (requires { stream.is_capturing(); }) return stream.is_capturing();
    return false;
  }(c10::impl::getDeviceGuardImpl(device.type())->getStream(device));
}

inline const c10::impl::OperatorEntry& entry_of(const c10::OperatorHandle& handle) {
  return (handle.*member(exposed::Definition{}))->op;
}

// Whether it is one of native_functions.yaml, and so is never deregistered.
inline bool is_built_in(const c10::OperatorHandle& handle) {
  return handle.debug().find("ATen/RegisterSchema.cpp") != std::string::npos;
}

// TensorImpl::device() can call into Python.
inline std::optional<c10::Device> device_of(const c10::TensorImpl& tensor) {
  return tensor.*member(exposed::Device{});
}

// What a wrapper of torch.func.grad wraps, or null for another tensor. The class's header needs a
// JSON library that torch's wheels lack, so its layout is repeated here: it is the same in every
// supported version.
inline const c10::TensorImpl* unwrap_grad_wrapper(const c10::TensorImpl& tensor) {
  struct Layout : c10::TensorImpl {
    at::Tensor value;
  };
  if (std::string_view(typeid(tensor).name()) != "N2at9functorch13TensorWrapperE") return nullptr;
  return static_cast<const Layout&>(tensor).value.unsafeGetTensorImpl();
}

// What the dispatcher runs for one key: a row of dumpComputedTable(), without formatting the rest.
struct ComputedKernel {
  bool valid;
  bool fallthrough;
  bool composite;  // CompositeImplicitAutograd, or its variant for nested tensors.
  bool fallback;   // The key's fallback for all operators.
};

inline ComputedKernel computed_kernel(const c10::impl::OperatorEntry& entry, c10::DispatchKey key) {
  const auto found = (entry.*member(exposed::ComputeKernel{}))(c10::Dispatcher::singleton(), key);
  const c10::KernelFunction& kernel = found.first.kernel;
  const std::string_view kind = found.second;
  return {kernel.isValid(), kernel.isFallthrough(),
          kind == "math kernel" || kind == "nested kernel", kind == "backend fallback"};
}

// Keys whose kernels hand the call to a mode or subclass written in Python.
inline bool is_handler_key(c10::DispatchKey key) {
  return key == c10::DispatchKey::Python || key == c10::DispatchKey::PythonDispatcher ||
         key == c10::DispatchKey::PreDispatch;
}

// Keys above the backends whose kernels redispatch, so that the same call goes on. The kernels of
// the other keys there make new calls instead.
inline bool is_redispatching_key(c10::DispatchKey key) {
  return key == c10::DispatchKey::ADInplaceOrView || key == c10::DispatchKey::BackendSelect ||
         key == c10::DispatchKey::PythonTLSSnapshot || key == c10::DispatchKey::Tracer ||
         std::string_view(c10::toString(key)) == "Named";  // Gone from torch 2.13 on.
}

}  // namespace torchtap
