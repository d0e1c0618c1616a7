#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "format/geometry.h"
#include "scan/scan.h"

namespace torchtap::adapter {

// The location and layout of a tensor's elements. It can outlive the tensor, and keeps no data
// alive. Destroy it with no lock held: see Note [Dropping weak references].
class TensorMemory {
 public:
  // For a sparse or nested tensor, the memory of its values. Empty if there is no memory to read,
  // as for a meta tensor, or for a wrapper, whose inner tensors appear in the calls that it makes.
  static std::optional<TensorMemory> of(const c10::TensorImpl& tensor);

  // Whether the storage is alive and large enough. Every method that reads memory requires this.
  bool readable() const;

  c10::StorageImpl& storage() const { return *storage_._unsafe_get_target(); }
  c10::Device device() const { return storage().device(); }
  // An empty tensor has nothing on its device.
  bool on_host() const { return storage().device_type() == c10::kCPU || numel_ == 0; }
  c10::intrusive_ptr<c10::StorageImpl> hold() const { return storage_.lock(); }
  bool plain() const { return plain_; }
  bool has_lazy_bits() const { return negative_ || conjugate_; }
  // Whether torch did not allocate it: it is NumPy's, a mapped file or shared memory.
  bool foreign() const { return device().is_cpu() && storage().allocator() == nullptr; }
  c10::ScalarType type() const { return type_; }
  c10::IntArrayRef sizes() const { return sizes_; }
  c10::IntArrayRef strides() const { return strides_; }
  size_t numel() const { return numel_; }
  uint64_t count() const { return count_of(numel_); }
  uint64_t count_of(size_t elements) const;  // How many reals they hold.
  // The offset, in elements, of a row-major position within `dims` dimensions from `dim` on.
  int64_t offset_of(int64_t position, size_t dim, size_t dims) const;
  size_t extent_bytes() const { return extent_ * item_bytes_; }
  bool fills_storage() const { return numel_ * item_bytes_ == storage().nbytes(); }

  const uint8_t* data() const;
  // These two are valid while this object is.
  StridedView view() const;
  Geometry geometry() const { return {item_bytes_, offset_ * item_bytes_, sizes_, strides_}; }
  // The bytes of its storage, or evenly spaced ones if there are many.
  TensorMemory sample_of_storage() const;

  // For a device's memory. It blocks, and throws if the device cannot copy.
  Summary scan_copy() const;

  // For host memory.
  Summary scan() const;
  Summary scan(std::span<const uint8_t> elements) const;  // Of a copy of some of its elements.
  // A hash of a few evenly spaced elements. It reads nothing between them.
  uint64_t sample() const;

  // Plain tensors on the same storage. Use them only within the scope of a QuietOperators.
  at::Tensor alias() const;
  at::Tensor alias_of_bytes() const;

 private:
  explicit TensorMemory(c10::StorageImpl* storage);
  Summary scan_at(const void* start) const;

  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
  c10::ScalarType type_{};
  Element element_{};
  size_t item_bytes_ = 0;
  size_t offset_ = 0;
  size_t numel_ = 0;
  size_t extent_ = 0;  // Elements from the first to the last.
  at::DimVector sizes_;
  at::DimVector strides_;
  uint64_t structure_ = 0;  // A hash of the indices of a sparse tensor.
  bool negative_ = false;
  bool conjugate_ = false;
  bool plain_ = true;
};

// Storages and arguments up to this size are read whole, where larger ones are only sampled.
inline constexpr size_t kAlwaysReadBytes = size_t{16} << 10;

// A tensor of no elements on `storage`, made without the dispatcher.
at::Tensor tensor_on(c10::StorageImpl& storage, c10::ScalarType type);

// Of a contiguous tensor on the host.
std::vector<uint8_t> bytes_of_tensor(const at::Tensor& bytes);

// A hash, never 0, of a storage or of a few of its words. 0 if it is empty or not on the host.
uint32_t sample_of(c10::StorageImpl& storage);

// Within its scope, this thread's calls go straight to their kernels, unseen by observers, modes,
// autocast and autograd.
class QuietOperators {
 private:
  at::DisableRecordFunctionGuard observers_;
  c10::impl::ForceDispatchKeyGuard keys_{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

}  // namespace torchtap::adapter
