#include "adapter/record/touched_part.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "adapter/compat/cuda_driver.h"

namespace torchtap::adapter {
namespace {

// A tensor of up to this many elements is scanned in about the time that a call takes anyway.
// Counting elements, not bytes, makes runs in different dtypes choose alike.
constexpr uint64_t kMaxSmallElements = uint64_t{1} << 14;
// A scan of the whole tensor may read this many times as much as the call touches.
constexpr uint64_t kMaxScannedPerTouched = 4;

// Visits the offset of each element, in row-major order.
template <typename Visit>
void for_each_offset(c10::IntArrayRef sizes, c10::IntArrayRef strides, const Visit& visit,
                     int64_t start = 0) {
  if (sizes.empty()) return visit(start);
  for (int64_t index = 0; index < sizes[0]; ++index) {
    for_each_offset(sizes.slice(1), strides.slice(1), visit, start + index * strides[0]);
  }
}

bool is_index_mask(const TensorMemory& index) { return index.type() == c10::kBool; }

// The offsets in `whole` that a mask of the dimensions from `dim` on selects.
std::vector<int64_t> offsets_of_mask(const TensorMemory& mask, const TensorMemory& whole,
                                     size_t dim) {
  std::vector<bool> selected;
  const uint8_t* data = mask.data();
  for_each_offset(mask.sizes(), mask.strides(), [&](int64_t at) { selected.push_back(data[at]); });
  std::vector<int64_t> offsets;
  auto next = selected.cbegin();
  for_each_offset(mask.sizes(), whole.strides().slice(dim, mask.sizes().size()), [&](int64_t at) {
    if (*next++) offsets.push_back(at);
  });
  return offsets;
}

// The offsets in `whole` that an index into `dims`, taken as one flat dimension, selects. Nothing
// if it is out of range.
std::optional<std::vector<int64_t>> offsets_of_index(const TensorMemory& index,
                                                     const TensorMemory& whole, size_t dim,
                                                     size_t dims) {
  const int64_t size = c10::multiply_integers(whole.sizes().slice(dim, dims));
  const uint8_t* data = index.data();
  std::vector<int64_t> offsets;
  offsets.reserve(index.numel());
  for_each_offset(index.sizes(), index.strides(), [&](int64_t at) {
    const auto load = [&](auto number) {
      std::memcpy(&number, data + at * int64_t{sizeof number}, sizeof number);
      return int64_t{number};
    };
    const int64_t position = index.type() == c10::kLong ? load(int64_t{}) : load(int32_t{});
    if (position < -size || position >= size) return;
    offsets.push_back(whole.offset_of(position < 0 ? position + size : position, dim, dims));
  });
  if (offsets.size() != index.numel()) return std::nullopt;
  return offsets;
}

// Widens `shape` so that `sizes` broadcasts to it. False if that is impossible.
bool broadcast_into(at::DimVector& shape, c10::IntArrayRef sizes) {
  if (sizes.size() > shape.size()) shape.insert(shape.begin(), sizes.size() - shape.size(), 1);
  int64_t* wide = shape.end() - sizes.size();
  for (const int64_t size : sizes) {
    if (*wide == 1) *wide = size;
    if (size != *wide++ && size != 1) return false;
  }
  return true;
}

// The strides of a contiguous tensor of `sizes` that is broadcast to `rank` dimensions.
at::DimVector broadcast_strides(c10::IntArrayRef sizes, size_t rank) {
  at::DimVector strides(rank, 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= sizes.size(); ++back) {
    const int64_t size = sizes[sizes.size() - back];
    if (size != 1) strides[rank - back] = stride;
    stride *= size;
  }
  return strides;
}

}  // namespace

bool is_small_part(uint64_t touched, const TensorMemory& whole) {
  return whole.plain() && whole.numel() > kMaxSmallElements &&
         touched < whole.numel() / kMaxScannedPerTouched;
}

std::shared_ptr<const TouchedPart> TouchedPart::of(const OperatorTraits& op,
                                                   std::span<const c10::IValue> arguments,
                                                   const TensorMemory& whole, bool on_host) {
  if (op.indexing == Indexing::kNone || op.indexing == Indexing::kResult ||
      !is_small_part(0, whole) || whole.has_lazy_bits()) {
    return nullptr;
  }
  auto part = std::make_shared<TouchedPart>();
  part->indexing_ = op.indexing;
  part->item_bytes_ = c10::elementSize(whole.type());
  const c10::IValue* accumulate = op.accumulate ? &arguments[*op.accumulate] : nullptr;
  part->overwritten_ = op.overwrites_part &&
                       (accumulate == nullptr || (accumulate->isBool() && !accumulate->toBool()));

  std::vector<Index> indices;
  if (!part->parse(arguments, whole.sizes().size(), indices)) return nullptr;
  // How much a mask selects is unknown without waiting for its device.
  const auto unreadable = [on_host](const Index& index) {
    return on_host ? !index.memory.device().is_cpu() : is_index_mask(index.memory);
  };
  if (std::ranges::any_of(indices, unreadable) || !part->lay_out(whole, indices)) return nullptr;
  if (on_host) return part->find_starts(whole, indices) ? part : nullptr;
  for (const Index& index : indices) part->indices_.push_back(index.memory.alias());
  return part;
}

bool TouchedPart::parse(std::span<const c10::IValue> arguments, size_t rank,
                        std::vector<Index>& indices) const {
  size_t dim = 0;
  const auto add = [&](const c10::IValue& value) {
    if (!value.isTensor()) return false;
    const auto memory = TensorMemory::of(*value.unsafeToTensorImpl());
    if (!memory || !memory->plain() || memory->has_lazy_bits()) return false;
    const bool mask = is_index_mask(*memory) && indexing_ == Indexing::kIndexList;
    if (!mask && memory->type() != c10::kLong && memory->type() != c10::kInt) return false;
    indices.push_back({dim, *memory});
    dim += mask ? memory->sizes().size() : 1;
    return dim <= rank;
  };
  if (arguments.size() < 3) return false;
  if (indexing_ == Indexing::kRows || indexing_ == Indexing::kFlat) return add(arguments[1]);
  if (indexing_ == Indexing::kIndexList) {
    if (!arguments[1].isList()) return false;
    for (const c10::IValue& item : arguments[1].toListRef()) {
      if (item.isNone() || (item.isTensor() && !item.toTensor().defined())) {
        ++dim;
      } else if (!add(item)) {
        return false;
      }
    }
    return !indices.empty();
  }
  if (!arguments[1].isInt()) return false;
  const int64_t given = arguments[1].toInt();
  dim = static_cast<size_t>(given) + (given < 0 ? rank : 0);
  return dim < rank && add(arguments[2]);
}

// Works out the shapes. False if they do not fit together, or if the part is not small.
bool TouchedPart::lay_out(const TensorMemory& whole, const std::vector<Index>& indices) {
  const c10::IntArrayRef sizes = whole.sizes();
  uint64_t mask_elements = 0;
  for (const auto& [dim, index] : indices) {
    const bool mask = is_index_mask(index);
    const size_t dims = mask ? index.sizes().size() : 1;
    for (size_t offset = 0; offset < dims; ++offset) {
      dims_.push_back(static_cast<int64_t>(dim + offset));
    }
    if (mask) mask_elements += index.numel();
    if (mask && (index.sizes() != sizes.slice(dim, dims) || !is_small_part(mask_elements, whole))) {
      return false;
    }
    const int64_t selected = mask ? static_cast<int64_t>(index.scan().sum) : 0;
    if (!broadcast_into(index_shape_, mask ? c10::IntArrayRef(selected) : index.sizes())) {
      return false;
    }
  }
  if (indexing_ == Indexing::kElements) {
    if (index_shape_.size() != sizes.size()) return false;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (dim != indices[0].dim && index_shape_[dim] > sizes[dim]) return false;
    }
  } else if (indexing_ != Indexing::kFlat) {
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (std::ranges::count(dims_, static_cast<int64_t>(dim)) != 0) continue;
      dims_.push_back(static_cast<int64_t>(dim));
      block_sizes_.push_back(sizes[dim]);
      block_strides_.push_back(whole.strides()[dim]);
    }
  }
  // In floating point, because indices that broadcast can have any number of elements.
  auto touched = static_cast<double>(c10::multiply_integers(block_sizes_));
  for (const int64_t size : index_shape_) touched *= static_cast<double>(size);
  return touched < static_cast<double>(whole.numel()) &&
         is_small_part(static_cast<uint64_t>(touched) + mask_elements, whole);
}

bool TouchedPart::find_starts(const TensorMemory& whole, const std::vector<Index>& indices) {
  starts_.resize(static_cast<size_t>(c10::multiply_integers(index_shape_)));
  if (starts_.empty()) return true;
  if (indexing_ == Indexing::kElements) {
    // Along the other dimensions, an element lies where its index lies.
    at::DimVector strides(whole.strides());
    strides[indices[0].dim] = 0;
    auto start = starts_.begin();
    for_each_offset(index_shape_, strides, [&](int64_t at) { *start++ = at; });
  }
  for (const auto& [dim, index] : indices) {
    const size_t dims = indexing_ == Indexing::kFlat ? whole.sizes().size() : 1;
    const bool mask = is_index_mask(index);
    const auto found =
        mask ? offsets_of_mask(index, whole, dim) : offsets_of_index(index, whole, dim, dims);
    if (!found) return false;
    const std::vector<int64_t>& offsets = *found;
    const int64_t count = std::ssize(offsets);
    const at::DimVector strides =
        broadcast_strides(mask ? c10::IntArrayRef(count) : index.sizes(), index_shape_.size());
    // Another thread may have changed a mask since it was counted.
    if (mask && count != 1 && count != index_shape_.back()) return false;
    auto start = starts_.begin();
    for_each_offset(index_shape_, strides, [&](int64_t at) { *start++ += offsets[at]; });
  }
  return true;
}

// Visits the offset and size, in bytes, of each run of adjacent elements.
template <typename Visit>
void TouchedPart::for_each_run(const Visit& visit) const {
  size_t outer = block_sizes_.size();
  int64_t run = 1;
  while (outer > 0 && (block_strides_[outer - 1] == run || block_sizes_[outer - 1] == 1)) {
    run *= block_sizes_[--outer];
  }
  const auto visit_run = [&](int64_t at) {
    visit(static_cast<size_t>(at) * item_bytes_, static_cast<size_t>(run) * item_bytes_);
  };
  for (const int64_t start : starts_) {
    for_each_offset({block_sizes_.data(), outer}, {block_strides_.data(), outer}, visit_run, start);
  }
}

std::vector<uint8_t> TouchedPart::copy_from(const uint8_t* data) const {
  const auto block = static_cast<size_t>(c10::multiply_integers(block_sizes_));
  std::vector<uint8_t> copy(starts_.size() * block * item_bytes_);
  uint8_t* out = copy.data();
  for_each_run([&](size_t at, size_t bytes) { out = std::copy_n(data + at, bytes, out); });
  return copy;
}

void TouchedPart::paste_into(uint8_t* data, std::span<const uint8_t> copy) const {
  for_each_run([&](size_t at, size_t bytes) {
    std::ranges::copy(copy.first(bytes), data + at);
    copy = copy.subspan(bytes);
  });
}

at::Tensor TouchedPart::gather(const TensorMemory& whole) const {
  try {
    if (is_capturing_graph(whole.device())) return {};
    const QuietOperators quiet;
    if (indexing_ == Indexing::kFlat) return whole.alias().take(indices_[0]);
    if (indexing_ == Indexing::kElements) return whole.alias().gather(dims_[0], indices_[0]);
    c10::List<std::optional<at::Tensor>> indices;
    for (const at::Tensor& index : indices_) indices.push_back(index);
    return whole.alias().permute(dims_).index(indices);
  } catch (const c10::Error&) {
    return {};  // An index is out of range, or the device is out of memory.
  }
}

}  // namespace torchtap::adapter
