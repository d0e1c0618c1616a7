#include "adapter/record/tensor_facts.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/functorch/BatchedTensorImpl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <limits>

#include "adapter/compat/autograd_internals.h"
#include "adapter/compat/torch_internals.h"
#include "format/values.h"

namespace torchtap::adapter {
namespace {

using c10::DispatchKey;

// Functionality keys only: a test against this set must not depend on the backend.
constexpr c10::DispatchKeySet kUnusualKeys{DispatchKey::Sparse,
                                           DispatchKey::SparseCsr,
                                           DispatchKey::MkldnnCPU,
                                           DispatchKey::NestedTensor,
                                           DispatchKey::Python,
                                           DispatchKey::Conjugate,
                                           DispatchKey::Negative,
                                           DispatchKey::ZeroTensor,
                                           DispatchKey::Functionalize,
                                           DispatchKey::Batched,
                                           DispatchKey::FuncTorchBatched,
                                           DispatchKey::FuncTorchGradWrapper,
                                           DispatchKey::BatchedNestedTensor};

constexpr size_t kMaxTensorRank = std::numeric_limits<uint16_t>::max();

TensorType basic_type(const c10::TensorImpl& impl) {
  TensorType type;
  type.dtype = static_cast<uint8_t>(impl.dtype().toScalarType());
  if (const auto device = device_of(impl)) {
    type.device = {static_cast<uint8_t>(device->type()), device->index()};
  }
  return type;
}

// `shape` is a hash of the tensor's words, which start at `head`. That lacks `requires_grad` so
// far, because a tensor keeps its identity when it changes.
void add_to_totals(const c10::TensorImpl& impl, Word& head, uint64_t shape, TensorTotals& totals) {
  constexpr Word kBit = TensorType{.flags = TensorType::kRequiresGrad}.pack() << kTagBits;
  const Derivatives derivatives = derivatives_of(impl);
  const Word bit = derivatives.requires_grad ? kBit : 0;
  head |= bit;
  totals.hash = mix(shape + bit, totals.hash);
  totals.keys = totals.keys | impl.key_set();
  totals.requires_grad |= derivatives.requires_grad;
  totals.may_have_tangent |= derivatives.may_have_tangent;
}

uint16_t flags_of(c10::DispatchKeySet keys) {
  const auto flag = [keys](DispatchKey key, TensorType::Flag value) {
    return keys.has(key) ? value : 0;
  };
  return flag(DispatchKey::Conjugate, TensorType::kConjugate) |
         flag(DispatchKey::Negative, TensorType::kNegative) |
         flag(DispatchKey::Python, TensorType::kSubclass) |
         flag(DispatchKey::NestedTensor, TensorType::kNested) |
         flag(DispatchKey::ZeroTensor, TensorType::kZero) |
         flag(DispatchKey::Functionalize, TensorType::kWrapped) |
         flag(DispatchKey::Batched, TensorType::kWrapped) |
         flag(DispatchKey::FuncTorchBatched, TensorType::kWrapped) |
         flag(DispatchKey::FuncTorchGradWrapper, TensorType::kWrapped);
}

c10::Layout layout_of(const c10::TensorImpl& impl) {
  if (const auto* compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(&impl)) {
    return compressed->layout_impl();
  }
  const c10::DispatchKeySet keys = impl.key_set();
  if (keys.has(DispatchKey::Sparse)) return c10::kSparse;
  if (keys.has(DispatchKey::SparseCsr)) return c10::kSparseCsr;
  if (keys.has(DispatchKey::MkldnnCPU)) return c10::kMkldnn;
  if (keys.has(DispatchKey::NestedTensor) && keys.has(DispatchKey::Python)) return c10::kJagged;
  return c10::kStrided;
}

// The tensor that holds the data of `impl`, if that is another one. `impl` keeps it alive.
const c10::TensorImpl* holder_of(const c10::TensorImpl& impl) {
  if (const auto* batched = dynamic_cast<const at::functorch::BatchedTensorImpl*>(&impl)) {
    return batched->value().unsafeGetTensorImpl();
  }
  if (const auto* sparse = dynamic_cast<const at::SparseTensorImpl*>(&impl)) {
    return sparse->values().unsafeGetTensorImpl();
  }
  if (const auto* compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(&impl)) {
    return compressed->values().unsafeGetTensorImpl();
  }
  return unwrap_grad_wrapper(impl);
}

int64_t plain_value(const c10::SymInt& size) {
  return size.is_heap_allocated() ? kUnknownSize : size.as_int_unchecked();
}

void put_sizes(WordBuffer& out, c10::SymIntArrayRef sizes, size_t rank) {
  for (size_t dim = 0; dim < rank; ++dim) {
    out.push(static_cast<Word>(dim < sizes.size() ? plain_value(sizes[dim]) : kUnknownSize));
  }
}

c10::SymIntArrayRef strides_of(const c10::TensorImpl& impl) {
  // sym_strides_default() asserts that no stride is negative.
  return impl.has_symbolic_sizes_strides() ? impl.sym_strides_default()
                                           : c10::fromIntArrayRefUnchecked(impl.strides_default());
}

void put_nested_sizes(WordBuffer& out, TensorType type, const at::native::NestedTensorImpl& impl) {
  // The table has a row of sizes for each component. A ragged dimension gets kUnknownSize.
  const at::Tensor& table = impl.get_nested_sizes();
  const c10::IntArrayRef extent = table.unsafeGetTensorImpl()->sizes_default();
  const int64_t parts = extent.size() == 2 ? extent[0] : 0;
  const int64_t dims = extent.size() == 2 ? extent[1] : 0;
  type.rank = static_cast<uint16_t>(dims + 1);
  out.push(value_head(Tag::kTensor, type.pack()));
  out.push(static_cast<Word>(parts));
  for (int64_t dim = 1; dim < type.rank; ++dim) {
    out.push(static_cast<Word>(impl.opt_size(dim).value_or(kUnknownSize)));
  }
}

[[gnu::noinline, gnu::cold]] SeenTensor put_unusual_tensor(WordBuffer& out,
                                                           const at::TensorBase& tensor,
                                                           TensorTotals& totals) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  SeenTensor seen{&tensor, nullptr, plain_value(impl.sym_storage_offset_default()), 0};
  const c10::TensorImpl* holder = &impl;
  while (const c10::TensorImpl* next = holder_of(*holder)) {
    holder = next;
    seen.geometry = mix(seen.geometry, plain_value(holder->sym_storage_offset_default()));
  }
  seen.storage = holder->unsafe_storage().unsafeGetStorageImpl();

  TensorType type = basic_type(impl);
  const c10::Layout layout = layout_of(impl);
  type.layout = static_cast<uint8_t>(layout);
  type.flags = flags_of(impl.key_set());
  if (seen.storage != nullptr) type.flags |= TensorType::kHasStorage;

  const size_t start = out.size();
  if (const auto* nested = dynamic_cast<const at::native::NestedTensorImpl*>(&impl)) {
    put_nested_sizes(out, type, *nested);
  } else {
    const c10::SymIntArrayRef sizes = impl.sym_sizes_default();
    type.rank = static_cast<uint16_t>(std::min(sizes.size(), kMaxTensorRank));
    if (layout == c10::kStrided) type.flags |= TensorType::kHasStrides;
    out.push(value_head(Tag::kTensor, type.pack()));
    put_sizes(out, sizes, type.rank);
    if (layout == c10::kStrided) put_sizes(out, strides_of(impl), type.rank);
  }
  const uint64_t shape = hash_words(out.words().subspan(start));
  seen.geometry = mix(shape, seen.geometry + seen.offset);
  add_to_totals(impl, out[start], shape, totals);
  return seen;
}

}  // namespace

const c10::TensorImpl* SeenTensor::impl() const { return tensor->unsafeGetTensorImpl(); }

// A view is never asked for its grad_fn, because that could rebuild it and so call operators.
uint64_t SeenTensor::autograd_kind() const {
  if (autograd_meta_of(*impl()) == nullptr) return 0;
  return tensor->is_view() ? 1 : tensor->is_leaf() ? 0 : 2;
}

void add_weak_reference(c10::StorageImpl* storage) {
  c10::raw::weak_intrusive_ptr::incref(storage);
}

void drop_weak_reference(c10::StorageImpl* storage) {
  c10::raw::weak_intrusive_ptr::decref(storage);
}

bool is_expired(c10::StorageImpl* storage) {
  const bool expired = c10::raw::weak_intrusive_ptr::use_count(storage) == 0;
  std::atomic_thread_fence(std::memory_order_acquire);  // torch's own load may be relaxed.
  return expired;
}

SeenTensor put_tensor(WordBuffer& out, const at::TensorBase& tensor, TensorTotals& totals) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  c10::StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr || impl.key_set().has_any(kUnusualKeys) ||
      impl.has_symbolic_sizes_strides() || impl.sizes_default().size() > kMaxTensorRank)
      [[unlikely]] {
    return put_unusual_tensor(out, tensor, totals);
  }

  const c10::IntArrayRef sizes = impl.sizes_default();
  const int64_t* strides = impl.strides_default().data();
  const size_t rank = sizes.size();
  const int64_t offset = impl.storage_offset_default();
  TensorType type = basic_type(impl);
  type.flags = TensorType::kHasStrides | TensorType::kHasStorage;
  type.rank = static_cast<uint16_t>(rank);

  Word* words = out.extend(1 + 2 * rank);
  words[0] = value_head(Tag::kTensor, type.pack());
  // An odd multiplier spreads the bits, so that they cannot cancel those of a stride.
  uint64_t shape = words[0] * 0x9e3779b97f4a7c15;
  for (size_t dim = 0; dim < rank; ++dim) {
    const auto size = static_cast<Word>(sizes[dim]);
    const auto stride = static_cast<Word>(strides[dim]);
    words[1 + dim] = size;
    words[1 + rank + dim] = stride;
    shape = mix(size, stride ^ shape);
  }
  add_to_totals(impl, words[0], shape, totals);
  return {&tensor, storage, offset, mix(shape, offset)};
}

[[gnu::noinline]] bool put_wrapped_number(WordBuffer& out, const c10::TensorImpl& tensor) {
  const c10::StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr || tensor.key_set().has_any(kUnusualKeys) ||
      storage->device_type() != c10::kCPU || storage->data() == nullptr) {
    return false;
  }
  const auto read = [&]<typename T>(T value) {
    std::memcpy(&value, static_cast<const T*>(storage->data()) + tensor.storage_offset_default(),
                sizeof value);
    return value;
  };
  switch (tensor.dtype().toScalarType()) {
    case c10::kDouble:
      put_scalar(out, Tag::kFloat, read(Word{}));
      return true;
    case c10::kLong:
      put_scalar(out, Tag::kInt, read(Word{}));
      return true;
    case c10::kUInt64:
      put_scalar(out, Tag::kUnsigned, read(Word{}));
      return true;
    case c10::kBool:
      out.push(value_head(Tag::kBool, read(uint8_t{}) != 0 ? 1 : 0));
      return true;
    case c10::kComplexDouble: {
      const auto parts = read(std::array<double, 2>{});
      put_complex(out, parts[0], parts[1]);
      return true;
    }
    default:
      return false;
  }
}

}  // namespace torchtap::adapter
