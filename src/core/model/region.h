// The bytes of a storage that a tensor covers.
#pragma once

#include <cstdint>
#include <vector>

#include "base/words.h"

namespace torchtap::model {

class Region {
 public:
  // An empty region, as of a tensor with no elements.
  Region() = default;

  // `offset` and `strides` count elements. If any number is symbolic, ragged or absurdly large, the
  // region is the whole storage.
  Region(uint64_t element_bytes, int64_t offset, Words sizes, Words strides);

  static Region whole_storage();

  bool empty() const { return begin_ == end_; }

  // Whether the two share a byte. Exact, except that it answers true for a pair of views so
  // irregular that the search gives up.
  bool overlaps(const Region& other) const {
    return begin_ < other.end_ && other.begin_ < end_ && shares_a_byte(other);
  }

  // True only if every byte of `other` is in this region. It can miss that for strided regions.
  bool covers(const Region& other) const {
    return begin_ <= other.begin_ && other.end_ <= end_ &&
           (axes_.empty() || (begin_ == other.begin_ && axes_ == other.axes_));
  }

  // Becomes the smallest contiguous range that holds both regions.
  void extend_over(const Region& other);

  // One dimension: the byte offsets `stride * i` for `i` from 0 to `last`.
  struct Axis {
    uint64_t stride;
    uint64_t last;

    auto operator<=>(const Axis&) const = default;
  };

 private:
  bool shares_a_byte(const Region& other) const;
  void append_axes_to(std::vector<Axis>& axes) const;

  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  std::vector<Axis> axes_;  // By rising stride. Empty if the region has no gaps.
};

}  // namespace torchtap::model
