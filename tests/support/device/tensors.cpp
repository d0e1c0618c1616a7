#include "tensors.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <limits>

#include "memory.h"
#include "registry.h"

namespace sim {
namespace {

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

c10::ScalarType supported_dtype(std::optional<c10::ScalarType> requested) {
  const c10::ScalarType dtype = c10::dtype_or_default(requested);
  TORCH_CHECK_NOT_IMPLEMENTED(dtype != at::kDouble || !lacks("float64"),
                              "sim lacks float64, as SIM_LACKS asks");
  return dtype;
}

// What torch.use_deterministic_algorithms(True) does to uninitialised memory on every device.
at::Tensor fill_if_deterministic(at::Tensor tensor) {
  const at::Context& context = at::globalContext();
  if (!context.deterministicAlgorithms() || !context.deterministicFillUninitializedMemory()) {
    return tensor;
  }
  const c10::ScalarType dtype = tensor.scalar_type();
  if (!c10::isIntegralType(dtype, /*includeBool=*/true)) {
    return tensor.fill_(std::numeric_limits<double>::quiet_NaN());
  }
  const size_t bits = 8 * tensor.itemsize() - (c10::isSignedType(dtype) ? 1 : 0);
  return tensor.fill_(std::numeric_limits<uint64_t>::max() >> (64 - bits));
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> /*device*/,
                 std::optional<bool> /*pinned*/, std::optional<c10::MemoryFormat> format) {
  return fill_if_deterministic(at::detail::empty_generic(sizes, device_allocator(), kDeviceKeys,
                                                         supported_dtype(dtype), format));
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout> /*layout*/,
                         std::optional<c10::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return fill_if_deterministic(allocate(sizes, strides, c10::dtype_or_default(dtype)));
}

at::Tensor zero_tensor(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                       std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> /*device*/,
                       std::optional<bool> /*pinned*/) {
  const auto keys = kDeviceKeys.add(c10::DispatchKey::ZeroTensor);
  at::Tensor tensor =
      at::detail::empty_generic(sizes, device_allocator(), keys, supported_dtype(dtype), {});
  tensor.storage().set_data_ptr_noswap({nullptr, the_device()});
  return tensor;
}

void reserve(const c10::Storage& storage, size_t bytes) {
  if (bytes > storage.nbytes()) resize_storage(storage, bytes);
}

// For operators whose CPU kernels touch no data, and so work on any device's tensors.
void change_metadata(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// The CPU's resize_ and set_ touch data only to enlarge the storage, so that is done first.
void resize(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  const at::Tensor& self = arguments[0].toTensor();
  const auto sizes = arguments[1].toDimVector();
  at::detail::check_size_nonnegative(sizes);
  if (c10::multiply_integers(sizes) > 0 && self.sizes() != c10::IntArrayRef(sizes)) {
    reserve(self.storage(), at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(),
                                                                       self.storage_offset()));
  }
  change_metadata(op, stack);
}

void set_storage(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 5);
  const size_t itemsize = arguments[0].toTensor().itemsize();
  const c10::Storage storage = arguments[1].toStorage();
  const int64_t offset = arguments[2].toInt();
  const auto sizes = arguments[3].toDimVector();
  const auto strides = arguments[4].toDimVector();
  if (storage.device_type() == kDeviceType && c10::multiply_integers(sizes) > 0) {
    reserve(storage, strides.empty()
                         ? at::detail::computeStorageNbytesContiguous(sizes, itemsize, offset)
                         : at::detail::computeStorageNbytes(sizes, strides, itemsize, offset));
  }
  change_metadata(op, stack);
}

void set_empty(const c10::OperatorHandle& /*op*/, c10::Stack* stack) {
  const at::Tensor& self = stack->back().toTensor();
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(
      allocate({0}, {1}, self.scalar_type()).storage());
  self.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef{0}, c10::IntArrayRef{1}, 0);
}

void record_tensor_on_stream(const c10::OperatorHandle& /*op*/, c10::Stack* stack) {
  const c10::Stream stream = torch::jit::pop(*stack).toStream();
  record_stream(torch::jit::pop(*stack).toTensor().storage().data(), stream.id());
}

}  // namespace

at::Tensor allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) {
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(), kDeviceKeys,
                                           supported_dtype(dtype));
}

void set_layout(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  reserve(tensor.storage(), at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(),
                                                             tensor.storage_offset()));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

void register_tensor_operators() {
  using torch::CppFunction;
  implement("aten::empty.memory_format", CppFunction(&empty));
  implement("aten::empty_strided", CppFunction(&empty_strided));
  implement("aten::_efficientzerotensor", CppFunction(&zero_tensor));
  implement("aten::resize_", CppFunction::makeFromBoxedFunction<&resize>());
  implement("aten::set_", CppFunction::makeFromBoxedFunction<&set_empty>());
  implement("aten::set_.source_Storage_storage_offset",
            CppFunction::makeFromBoxedFunction<&set_storage>());
  implement("aten::record_stream", CppFunction::makeFromBoxedFunction<&record_tensor_on_stream>());
  for (const char* name :
       {"aten::_reshape_alias", "aten::as_strided", "aten::unfold", "aten::view",
        "aten::view_as_complex", "aten::view_as_real", "aten::set_.source_Storage",
        "aten::set_.source_Tensor", "aten::is_set_to", "aten::_fused_sdp_choice"}) {
    implement(name, CppFunction::makeFromBoxedFunction<&change_metadata>());
  }
}

}  // namespace sim
