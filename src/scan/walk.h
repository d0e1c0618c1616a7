#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "scan/hash.h"
#include "scan/scan.h"

namespace torchtap::scan {

// The reals to visit, with the axes ordered for sequential memory access. A row runs along the
// first axis.
struct Walk {
  // Axes of size 1 are dropped, so more axes than this would mean over 2^64 reals.
  static constexpr size_t kMaxRank = 64;

  const std::byte* start;
  uint64_t key;  // The hash key of the real at `start`: see hash.h.
  uint64_t count;
  Element real;
  bool negate;
  size_t rank;  // At least 1.
  std::array<Axis, kMaxRank> axes;

  // Keeps the steps from `begin` up to `end` of one axis.
  void narrow(size_t axis, uint64_t begin, uint64_t end);
};

enum class Parts : uint8_t { kAll, kReal, kImaginary };

// Plans a walk over the given parts of the elements of `view`, which must not be empty. In a
// conjugate view only the imaginary parts are negated, so each part needs its own walk.
void plan_walk(const StridedView& view, Parts parts, Walk& walk);

// Steps through the rows of a walk.
class RowCursor {
 public:
  explicit RowCursor(const Walk& walk) : walk_(walk), start_(walk.start), key_(walk.key) {}

  const std::byte* start() const { return start_; }
  uint64_t key() const { return key_; }

  // Advances to the next row. Returns false if there is none.
  bool next() {
    for (size_t dim = 1; dim < walk_.rank; ++dim) {
      const Axis& axis = walk_.axes[dim];
      if (dim > reached_) indices_[reached_ = dim] = 0;
      if (++indices_[dim] < axis.size) {
        start_ += axis.stride_bytes;
        key_ += axis.key_step;
        return true;
      }
      indices_[dim] = 0;
      start_ -= axis.stride_bytes * static_cast<int64_t>(axis.size - 1);
      key_ -= axis.key_step * (axis.size - 1);
    }
    return false;
  }

 private:
  const Walk& walk_;
  const std::byte* start_;
  uint64_t key_;
  // Indices are set on first use: clearing them all would double the cost of a small tensor.
  size_t reached_ = 0;
  std::array<uint64_t, Walk::kMaxRank> indices_;
};

// Copies `count` reals of a row into `out` without gaps, and negates them if the walk says so.
void gather(const Walk& walk, const std::byte* from, size_t count, std::byte* out);

}  // namespace torchtap::scan
