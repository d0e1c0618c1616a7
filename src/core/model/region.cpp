// A byte of a region lies at `begin + sum(stride * i)`, with one index `i` for each axis. The bytes
// within an element are one more axis, of stride 1, so views of different dtypes compare exactly.
//
// To test two regions for overlap, count the first one's indices up from its first byte and the
// second one's down from its last byte. They meet if and only if some choice of indices along the
// axes of both adds up to the distance between those two bytes. That is a bounded knapsack problem,
// which is solved by trying the largest stride first. Slices leave one or two choices on each axis.
#include "core/model/region.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace torchtap::model {
namespace {

using Axis = Region::Axis;

// Sums of a few offsets below this cannot overflow.
constexpr uint64_t kMaxStorageBytes = uint64_t{1} << 60;
// These bound the time that a crafted trace or an odd `as_strided` view can cost.
constexpr size_t kMaxAxes = 16;
constexpr int kMaxSearchSteps = 2048;

// Sorts the axes, and joins each to the one before it if the two leave no gap between them.
void simplify(std::vector<Axis>& axes) {
  std::ranges::sort(axes);
  size_t kept = 0;
  for (const Axis& axis : std::span(axes).subspan(1)) {
    Axis& inner = axes[kept];
    if (axis.stride % inner.stride == 0 && axis.stride / inner.stride <= inner.last + 1) {
      inner.last += axis.last * (axis.stride / inner.stride);
    } else {
      axes[++kept] = axis;
    }
  }
  axes.resize(kept + 1);
}

bool can_add_up_to(uint64_t distance, std::span<const Axis> axes, int& steps_left) {
  if (axes.empty()) return distance == 0;
  const auto [stride, last] = axes.back();
  const auto rest = axes.first(axes.size() - 1);
  uint64_t reach = 0;
  uint64_t divisor = stride;
  for (const Axis& axis : rest) {
    reach += axis.stride * axis.last;
    divisor = std::gcd(divisor, axis.stride);
  }
  if (distance % divisor != 0) return false;
  const uint64_t lowest = distance > reach ? (distance - reach + stride - 1) / stride : 0;
  for (uint64_t index = lowest; index <= std::min(last, distance / stride); ++index) {
    --steps_left;
    if (steps_left < 0 || can_add_up_to(distance - index * stride, rest, steps_left)) return true;
  }
  return false;
}

}  // namespace

Region::Region(uint64_t element_bytes, int64_t offset, Words sizes, Words strides) {
  if (std::ranges::count(sizes, 0) != 0) return;
  const auto bounded = [](__uint128_t bytes) {
    return static_cast<uint64_t>(std::min<__uint128_t>(bytes, kMaxStorageBytes));
  };
  begin_ = bounded(__uint128_t{element_bytes} * static_cast<uint64_t>(offset));
  end_ = begin_ + element_bytes;
  // The innermost dimensions of most tensors form one run of bytes, and need no axis.
  uint64_t run = element_bytes;
  for (size_t dim = sizes.size(); dim-- > 0 && end_ < kMaxStorageBytes;) {
    const Axis axis{bounded(__uint128_t{element_bytes} * strides[dim]), sizes[dim] - 1};
    const uint64_t reach = bounded(__uint128_t{axis.stride} * axis.last);
    end_ += reach;
    if (axis.stride == run) {
      run += reach;
    } else if (reach != 0) {
      axes_.push_back(axis);
    }
  }
  if (end_ >= kMaxStorageBytes) {
    *this = whole_storage();
  } else if (!axes_.empty()) {
    axes_.push_back({1, run - 1});
    simplify(axes_);
    if (axes_.size() == 1 || axes_.size() > kMaxAxes) axes_.clear();
  }
}

Region Region::whole_storage() {
  Region region;
  region.end_ = kMaxStorageBytes;
  return region;
}

void Region::extend_over(const Region& other) {
  begin_ = std::min(begin_, other.begin_);
  end_ = std::max(end_, other.end_);
  axes_.clear();
}

void Region::append_axes_to(std::vector<Axis>& axes) const {
  if (axes_.empty()) axes.push_back({1, end_ - begin_ - 1});
  axes.insert(axes.end(), axes_.begin(), axes_.end());
}

bool Region::shares_a_byte(const Region& other) const {
  if (begin_ == other.begin_ || (axes_.empty() && other.axes_.empty())) return true;
  std::vector<Axis> axes;
  axes.reserve(axes_.size() + other.axes_.size() + 1);
  append_axes_to(axes);
  other.append_axes_to(axes);
  simplify(axes);
  int steps_left = kMaxSearchSteps;
  return can_add_up_to(other.end_ - 1 - begin_, axes, steps_left);
}

}  // namespace torchtap::model
