#include "host.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "sim.h"

namespace sim {
namespace {

at::Tensor host_tensor_like(const at::Tensor& model, c10::DataPtr data, size_t bytes,
                            int64_t offset) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, std::move(data),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), model.dtype());
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(model.sizes(), model.strides(), offset);
  impl._set_conj(model.is_conj());
  impl._set_neg(model.is_neg());
  // A Python number takes part in type promotion differently from a tensor.
  if (model.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return tensor;
}

}  // namespace

HostScope::HostScope()
    : keys_(c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
            c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                c10::python_ks) {}

at::Tensor host_alias(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  return host_tensor_like(tensor, {backing(storage.data()), c10::kCPU}, storage.nbytes(),
                          tensor.storage_offset());
}

at::Tensor stand_in(const at::Tensor& tensor) {
  const size_t bytes = span_bytes(tensor);
  c10::DataPtr data = c10::GetCPUAllocator()->allocate(bytes);
  if (bytes > 0) std::memset(data.get(), 0, bytes);
  return host_tensor_like(tensor, std::move(data), bytes, 0);
}

at::Tensor snapshot(const at::Tensor& tensor) {
  at::Tensor copy = stand_in(tensor);
  if (tensor.numel() > 0) {
    std::memcpy(copy.mutable_data_ptr(), tensor.const_data_ptr(), span_bytes(tensor));
  }
  return copy;
}

size_t span_bytes(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

}  // namespace sim
