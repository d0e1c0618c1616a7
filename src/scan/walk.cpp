#include "scan/walk.h"

#include <algorithm>
#include <cstring>

#include "scan/elements.h"
#include "scan/hash.h"

namespace torchtap::scan {
namespace {

// Gathering a long row costs less than starting many that are shorter than this.
constexpr uint64_t kShortRow = 8;

// Adds the next axis, going from the innermost outwards. Contiguous axes are merged.
void add_axis(Walk& walk, const Axis& axis) {
  walk.count *= axis.size;
  if (walk.rank > 0) {
    Axis& inner = walk.axes[walk.rank - 1];
    if (axis.stride_bytes == inner.stride_bytes * static_cast<int64_t>(inner.size)) {
      inner.size *= axis.size;
      return;
    }
  }
  walk.axes[walk.rank++] = axis;
}

// Makes all strides non-negative, sorts the axes by stride, and picks the best axis for the rows.
void follow_memory(Walk& walk) {
  const std::span axes(walk.axes.data(), walk.rank);
  for (Axis& axis : axes) {
    if (axis.stride_bytes >= 0) continue;
    walk.start += axis.stride_bytes * static_cast<int64_t>(axis.size - 1);
    walk.key += axis.key_step * (axis.size - 1);
    axis = {axis.size, -axis.stride_bytes, 0 - axis.key_step};
  }
  if (axes.size() == 1) return;

  // The subtraction wraps, and so puts broadcast axes last.
  std::ranges::sort(axes, {},
                    [](const Axis& axis) { return static_cast<uint64_t>(axis.stride_bytes) - 1; });
  const bool short_rows = axes[0].size < kShortRow;
  if (!short_rows && axes[0].stride_bytes == encoding_of(walk.real).bytes) return;
  // A long broadcast row needs no gathering, and any long row is better than short ones.
  const auto is_long = [](const Axis& axis) { return axis.size >= 2 * kShortRow; };
  auto row = std::ranges::find_if(
      axes, [&](const Axis& axis) { return axis.stride_bytes == 0 && is_long(axis); });
  if (row == axes.end() && short_rows) row = std::ranges::find_if(axes, is_long);
  if (row != axes.end()) std::rotate(axes.begin(), row, row + 1);
}

template <typename Bits>
void gather_as(const Walk& walk, const std::byte* from, size_t count, std::byte* out) {
  const int64_t stride_bytes = walk.axes[0].stride_bytes;
#pragma GCC unroll 4
  for (size_t index = 0; index < count; ++index) {
    std::memcpy(out + index * sizeof(Bits), from + static_cast<int64_t>(index) * stride_bytes,
                sizeof(Bits));
  }
  if (!walk.negate) return;
  const Encoding encoding = encoding_of(walk.real);
  for (size_t index = 0; index < count; ++index) {
    Bits bits = 0;
    std::memcpy(&bits, out + index * sizeof bits, sizeof bits);
    bits = static_cast<Bits>(encoding.negate(bits));
    std::memcpy(out + index * sizeof bits, &bits, sizeof bits);
  }
}

}  // namespace

void Walk::narrow(size_t axis, uint64_t begin, uint64_t end) {
  start += axes[axis].stride_bytes * static_cast<int64_t>(begin);
  key += axes[axis].key_step * begin;
  count = count / axes[axis].size * (end - begin);
  axes[axis].size = end - begin;
}

void plan_walk(const StridedView& view, Parts parts, Walk& walk) {
  const int64_t real_bytes = encoding_of(view.element).bytes;
  walk.start = static_cast<const std::byte*>(view.data);
  walk.key = kKeyStep;
  walk.count = 1;
  walk.real = real_of(view.element);
  walk.negate = view.negative;
  walk.rank = 0;

  int64_t element_bytes = real_bytes;
  uint64_t key_step = kKeyStep;
  if (walk.real != view.element) {
    if (parts == Parts::kAll) add_axis(walk, {2, real_bytes, key_step});
    if (parts == Parts::kImaginary) {
      walk.start += real_bytes;
      walk.key += key_step;
      walk.negate = view.negative != view.conjugate;
    }
    element_bytes *= 2;
    key_step *= 2;
  }
  for (size_t dim = view.sizes.size(); dim-- > 0;) {
    const auto size = static_cast<uint64_t>(view.sizes[dim]);
    if (size == 1) continue;
    add_axis(walk, {size, view.strides[dim] * element_bytes, key_step});
    key_step *= size;
  }
  if (walk.rank == 0) add_axis(walk, {1, real_bytes, key_step});
  follow_memory(walk);
}

void gather(const Walk& walk, const std::byte* from, size_t count, std::byte* out) {
  switch (encoding_of(walk.real).bytes) {
    case 1:
      return gather_as<uint8_t>(walk, from, count, out);
    case 2:
      return gather_as<uint16_t>(walk, from, count, out);
    case 4:
      return gather_as<uint32_t>(walk, from, count, out);
    default:
      return gather_as<uint64_t>(walk, from, count, out);
  }
}

}  // namespace torchtap::scan
