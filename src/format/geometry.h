// Where a strided tensor's elements lie in its storage, and which bytes of a storage are known.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// The bytes of a storage from a tensor's first element to the end of its last.
struct Footprint {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t gaps = 0;  // 0 if elements fill all those bytes. Otherwise a hash of their pattern.

  bool operator==(const Footprint&) const = default;
  uint64_t bytes() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool overlaps(const Footprint& other) const {
    return begin < other.end && other.begin < end && !empty() && !other.empty();
  }
  bool covers(const Footprint& other) const {
    return gaps == 0 ? begin <= other.begin && other.end <= end : *this == other;
  }
};

// It owns nothing. All methods but footprint() require that footprint() has succeeded.
struct Geometry {
  uint64_t item_bytes = 1;
  uint64_t begin = 0;  // In bytes.
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;  // In elements.

  // None if a size or stride is negative, or if the tensor could not be held or read by any
  // machine. A trace is untrusted, so this is the check that all its tensors pass.
  std::optional<Footprint> footprint() const;

  uint64_t numel() const;
  bool is_row_major() const;

  // Calls `visit` with the distance in bytes of each element from the first, in row-major order.
  template <typename Visit>
  void for_each_element(const Visit& visit) const {
    const uint64_t count = numel();
    const uint64_t row = sizes.empty() ? 1 : static_cast<uint64_t>(sizes.back());
    const uint64_t step = sizes.empty() ? 0 : static_cast<uint64_t>(strides.back()) * item_bytes;
    for (uint64_t position = 0; position < count; position += row) {
      const uint64_t start = start_of_row(position / row);
      for (uint64_t column = 0; column < row; ++column) visit(start + column * step);
    }
  }

  // Between the tensor, whose first element is at `first`, and its elements in row-major order.
  std::vector<uint8_t> gather(const uint8_t* first) const;
  void scatter(std::span<const uint8_t> elements, uint8_t* first) const;

 private:
  uint64_t start_of_row(uint64_t row) const;
};

// The indices of the element that has this row-major position.
std::vector<uint64_t> indices_of(uint64_t position, std::span<const int64_t> sizes);

// A broadcast can have more elements than could be read in a day. Such a tensor is skipped.
constexpr bool is_endless_broadcast(uint64_t elements, uint64_t stored_elements) {
  constexpr uint64_t kAlwaysReadElements = uint64_t{1} << 28;
  constexpr uint64_t kMaxElementsPerStored = uint64_t{1} << 12;
  return elements > kAlwaysReadElements && elements / kMaxElementsPerStored > stored_elements;
}

// The parts of one storage whose contents a replay has. It may forget a part that has gaps, but
// never claims a byte that it was not given.
class KnownBytes {
 public:
  // How many footprints with gaps it keeps. A replay keeps more than the recorder counts on.
  explicit KnownBytes(size_t max_with_gaps) : max_with_gaps_(max_with_gaps) {}

  bool contains(const Footprint& part) const;
  bool overlaps(const Footprint& part) const;
  void add(const Footprint& part);
  void remove(const Footprint& part);  // All its bytes, gaps included.

 private:
  size_t max_with_gaps_;
  std::map<uint64_t, uint64_t> runs_;  // From begin to end. No two touch.
  std::vector<Footprint> with_gaps_;
};

}  // namespace torchtap::format
