#include "adapter/device/tensor_memory.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <string_view>

#include "adapter/compat/torch_internals.h"
#include "adapter/device/operator_scan.h"
#include "adapter/device/scan_threads.h"
#include "base/words.h"

namespace torchtap::adapter {
namespace {

constexpr size_t kSampledWords = 16;
// A device reads this much in about the time that a launch takes.
constexpr size_t kSampledDeviceBytes = size_t{256} << 10;

constexpr c10::DispatchKeySet kUnreadableKeys{
    c10::DispatchKey::ZeroTensor,       c10::DispatchKey::Functionalize,
    c10::DispatchKey::Batched,          c10::DispatchKey::MkldnnCPU,
    c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper};

uint64_t hash_of_indices(const at::Tensor& indices) {
  const auto memory = TensorMemory::of(*indices.unsafeGetTensorImpl());
  return memory && memory->device().is_cpu() ? memory->scan().hash : 0;
}

// Hashes `width` bytes, at most a word, at each of the addresses that `locate` gives for evenly
// spaced positions from 0 to `last`.
template <typename Locate>
uint64_t hash_of_samples(size_t last, size_t width, const Locate& locate) {
  uint64_t hash = 0;
  for (size_t index = 0; index < kSampledWords; ++index) {
    Word word = 0;
    const uint8_t* at = locate(last * index / (kSampledWords - 1));
    width >= sizeof word ? std::memcpy(&word, at, sizeof word) : std::memcpy(&word, at, width);
    hash = mix(hash, word);
  }
  return hash;
}

}  // namespace

std::vector<uint8_t> bytes_of_tensor(const at::Tensor& bytes) {
  const auto* data = static_cast<const uint8_t*>(bytes.const_data_ptr());
  return {data, data + bytes.nbytes()};
}

uint32_t sample_of(c10::StorageImpl& storage) {
  const uint8_t* data = raw_data_of(storage);
  if (storage.device_type() != c10::kCPU || data == nullptr || storage.nbytes() == 0) return 0;
  if (storage.nbytes() <= kAlwaysReadBytes) {
    const auto bytes = std::string_view(reinterpret_cast<const char*>(data), storage.nbytes());
    return static_cast<uint32_t>(hash_text(bytes)) | 1;
  }
  constexpr size_t kWidth = sizeof(Word);
  const auto locate = [data](size_t byte) { return data + byte; };
  return static_cast<uint32_t>(hash_of_samples(storage.nbytes() - kWidth, kWidth, locate)) | 1;
}

TensorMemory::TensorMemory(c10::StorageImpl* storage)
    : storage_(c10::weak_intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage)) {}

std::optional<TensorMemory> TensorMemory::of(const c10::TensorImpl& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  const auto part = [](const at::Tensor& values, uint64_t structure) {
    auto memory = of(*values.unsafeGetTensorImpl());
    if (memory) {
      memory->plain_ = false;
      memory->structure_ = structure;
    }
    return memory;
  };
  if (keys.has(c10::DispatchKey::Sparse) || keys.has(c10::DispatchKey::SparseCsr)) [[unlikely]] {
    if (const auto* sparse = dynamic_cast<const at::SparseTensorImpl*>(&tensor)) {
      return part(sparse->values(), hash_of_indices(sparse->indices()));
    }
    if (const auto* sparse = dynamic_cast<const at::SparseCsrTensorImpl*>(&tensor)) {
      return part(sparse->values(), mix(hash_of_indices(sparse->compressed_indices()),
                                        hash_of_indices(sparse->plain_indices())));
    }
  }

  c10::StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  const c10::ScalarType type = tensor.dtype().toScalarType();
  const std::optional<Element> element = element_of(type);
  if (storage == nullptr || !element || keys.has_any(kUnreadableKeys) ||
      tensor.has_symbolic_sizes_strides() || storage->device_type() == c10::kMeta ||
      storage->sym_nbytes().is_heap_allocated()) {
    return std::nullopt;
  }

  std::optional<TensorMemory> result = TensorMemory(storage);
  TensorMemory& memory = *result;
  memory.type_ = c10::toUnderlying(type);
  memory.element_ = *element;
  memory.item_bytes_ = c10::elementSize(type);
  memory.negative_ = tensor.is_neg();
  memory.conjugate_ = tensor.is_conj();
  memory.plain_ = memory.type_ == type;
  if (keys.has(c10::DispatchKey::NestedTensor)) {
    memory.plain_ = false;
    memory.sizes_ = {static_cast<int64_t>(storage->nbytes() / memory.item_bytes_)};
    memory.strides_ = {1};
  } else {
    memory.offset_ = static_cast<size_t>(tensor.storage_offset_default());
    memory.sizes_ = tensor.sizes_default();
    memory.strides_ = tensor.strides_default();
  }
  memory.numel_ = memory.extent_ = 1;
  for (size_t dim = 0; dim < memory.sizes_.size(); ++dim) {
    if (memory.strides_[dim] < 0) return std::nullopt;
    memory.numel_ *= static_cast<size_t>(memory.sizes_[dim]);
    memory.extent_ += static_cast<size_t>((memory.sizes_[dim] - 1) * memory.strides_[dim]);
  }
  if (memory.numel_ == 0) memory.extent_ = 0;
  if (!memory.readable() || is_endless_broadcast(memory.numel_, memory.extent_)) {
    return std::nullopt;
  }
  return result;
}

const uint8_t* TensorMemory::data() const {
  const uint8_t* start = raw_data_of(storage());
  return start != nullptr ? start + offset_ * item_bytes_ : nullptr;
}

bool TensorMemory::readable() const {
  if (storage_.expired()) return false;
  return numel_ == 0 ||
         (data() != nullptr && (offset_ + extent_) * item_bytes_ <= storage().nbytes());
}

uint64_t TensorMemory::count_of(size_t elements) const {
  return c10::isComplexType(type_) ? 2 * elements : elements;
}

int64_t TensorMemory::offset_of(int64_t position, size_t dim, size_t dims) const {
  int64_t offset = 0;
  for (size_t inner = dim + dims; inner-- > dim + 1; position /= sizes_[inner]) {
    offset += position % sizes_[inner] * strides_[inner];
  }
  return dims == 0 ? 0 : offset + position * strides_[dim];
}

uint64_t TensorMemory::sample() const {
  if (numel_ == 0) return 0;
  const uint8_t* start = data();
  if (extent_ <= numel_) {
    const size_t width = std::min(extent_bytes(), sizeof(Word));
    return hash_of_samples(extent_bytes() - width, width,
                           [start](size_t byte) { return start + byte; });
  }
  return hash_of_samples(numel_ - 1, item_bytes_, [&](size_t position) {
    const int64_t offset = offset_of(static_cast<int64_t>(position), 0, sizes_.size());
    return start + static_cast<size_t>(offset) * item_bytes_;
  });
}

Summary TensorMemory::scan(std::span<const uint8_t> elements) const {
  const auto size = static_cast<int64_t>(elements.size() / item_bytes_);
  const int64_t stride = 1;
  return summarise({elements.data(), element_, {&size, 1}, {&stride, 1}}, 1);
}

StridedView TensorMemory::view() const {
  return {data(),    element_,  {sizes_.data(), sizes_.size()}, {strides_.data(), strides_.size()},
          negative_, conjugate_};
}

Summary TensorMemory::scan() const { return scan_at(data()); }

Summary TensorMemory::scan_copy() const {
  const QuietOperators quiet;
  return scan_at(alias_of_bytes().cpu().const_data_ptr());
}

Summary TensorMemory::scan_at(const void* start) const {
  StridedView whole = view();
  whole.data = start;
  Summary summary = summarise(whole, threads_for_scan(count()));
  if (structure_ != 0) summary.hash = mix(summary.hash, structure_);
  return summary;
}

TensorMemory TensorMemory::sample_of_storage() const {
  constexpr size_t kRowBytes = 32;
  const size_t bytes = storage().nbytes();
  const size_t rows = bytes <= kSampledDeviceBytes ? 1 : kSampledDeviceBytes / kRowBytes;
  const size_t row = rows == 1 ? bytes : kRowBytes;
  TensorMemory sample(&storage());
  sample.type_ = c10::kByte;
  sample.element_ = Element::kU8;
  sample.item_bytes_ = 1;
  sample.sizes_ = {static_cast<int64_t>(rows), static_cast<int64_t>(row)};
  sample.strides_ = {static_cast<int64_t>(bytes / rows), 1};
  sample.numel_ = rows * row;
  sample.extent_ = (rows - 1) * (bytes / rows) + row;
  return sample;
}

at::Tensor tensor_on(c10::StorageImpl& storage, c10::ScalarType type) {
  return at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage)),
      c10::DispatchKeySet(c10::computeDispatchKey(type, c10::kStrided, storage.device())),
      c10::scalarTypeToTypeMeta(type));
}

at::Tensor TensorMemory::alias() const {
  at::Tensor tensor = tensor_on(storage(), type_);
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(c10::IntArrayRef(sizes_), c10::IntArrayRef(strides_),
                             static_cast<int64_t>(offset_));
  impl._set_neg(negative_);
  impl._set_conj(conjugate_);
  return tensor;
}

at::Tensor TensorMemory::alias_of_bytes() const {
  at::Tensor tensor = tensor_on(storage(), c10::kByte);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(extent_bytes())});
  tensor.unsafeGetTensorImpl()->set_storage_offset(static_cast<int64_t>(offset_ * item_bytes_));
  return tensor;
}

}  // namespace torchtap::adapter
