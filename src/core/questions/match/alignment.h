// Finds the elements of one tensor among those of another that is at least as large, whatever their
// layouts: transposed, split into heads, sliced from a fused projection, or padded.
//
// It works as a search in a genome does. The largest element of the small tensor is a rare value,
// so few places in the large one can be its counterpart. From each such *seed* the alignment is
// grown an axis at a time: which stride in the large tensor makes a step along this axis match? An
// axis may split in two, as the features do into heads. If no strides fit, but the seed's row does,
// each row is looked for by itself, which finds packed and gathered rows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/questions/match/distance.h"

namespace torchtap::questions::match {

// Where each element of the small tensor is in the large one. Positions are row-major.
struct Alignment {
  struct Axis {
    int64_t size;
    int64_t stride;  // In the large tensor.

    bool operator==(const Axis&) const = default;
  };

  std::vector<Axis> axes;  // They divide up the small tensor's positions, the innermost first.
  int64_t start = 0;
  std::vector<int64_t> rows;  // If any, the start of each run of the one axis.

  bool operator==(const Alignment&) const = default;
  static Alignment identity(uint64_t count) { return {{{static_cast<int64_t>(count), 1}}}; }
  bool is_identity() const;
  int64_t operator[](int64_t position) const;

  // Calls `visit(position in the small, position in the large)` until it returns false.
  template <typename Visit>
  void for_each(int64_t count, const Visit& visit) const {
    const Axis inner = axes.empty() ? Axis{1, 0} : axes.front();
    for (int64_t first = 0; first < count; first += inner.size) {
      const int64_t place = (*this)[first];
      for (int64_t step = 0; step < inner.size; ++step) {
        if (!visit(first + step, place + step * inner.stride)) return;
      }
    }
  }
};

// A tensor, with an index that is made when it is first needed.
class Searchable {
 public:
  Searchable(std::span<const float> elements, std::span<const int64_t> shape);

  // The positions of its few largest finite elements.
  const std::vector<int64_t>& seeds();
  // The largest element of each short run, with its position, sorted by value.
  const std::vector<std::pair<float, int64_t>>& peaks();
  // Those with which an axis of another tensor may lie in it, the likeliest first.
  const std::vector<int64_t>& strides();

  std::span<const float> reals;
  std::vector<int64_t> sizes;  // Without those of 1.

 private:
  std::optional<std::vector<int64_t>> seeds_;
  std::optional<std::vector<std::pair<float, int64_t>>> peaks_;
  std::vector<int64_t> strides_;
};

// The error of the tensors under the alignment. Once it is certain to exceed `limit`, any such
// error.
double error_under(const Alignment& alignment, std::span<const float> small,
                   std::span<const float> large, Metric metric, double limit);

// An alignment under which the error is at most `tolerance`, and that error.
std::optional<std::pair<Alignment, double>> align(Searchable& small, Searchable& large,
                                                  Metric metric, double tolerance);

}  // namespace torchtap::questions::match
