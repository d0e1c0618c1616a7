#include "core/questions/match/alignment.h"

#include <algorithm>
#include <numeric>

#include "base/words.h"

namespace torchtap::questions::match {
namespace {

// The largest element of a slice need not be the largest of its run in the whole, so several are
// tried.
constexpr size_t kSeeds = 5;
constexpr size_t kMaxCandidates = 2000;  // For one seed.
constexpr int kMaxFailedAlignments = 8;
constexpr int64_t kShortestRow = 8;
constexpr int64_t kProbes = 8;  // The elements by which one step along an outer axis is judged.

std::vector<int64_t> divisors_of(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor * divisor != number) divisors.push_back(number / divisor);
  }
  std::ranges::sort(divisors);
  return divisors;
}

class Aligner {
 public:
  Aligner(Searchable& small, Searchable& large, Metric metric, double tolerance)
      : small_(small),
        large_(large),
        metric_(metric),
        tolerance_(tolerance),
        element_tolerance_(std::min(2.5 * tolerance, 0.3)) {}

  std::optional<std::pair<Alignment, double>> search() {
    const auto& peaks = large_.peaks();
    for (const int64_t seed : small_.seeds()) {
      const double value = small_.reals[seed];
      const double reach = element_tolerance_ * (std::abs(value) + metric_.typical) + metric_.atol;
      auto below = std::ranges::lower_bound(peaks, value, {}, &std::pair<float, int64_t>::first);
      auto above = below;
      // The nearest values first.
      for (size_t tried = 0; tried < kMaxCandidates && failures_ < kMaxFailedAlignments; ++tried) {
        const double down = below != peaks.begin() ? value - (below - 1)->first : INFINITY;
        const double up = above != peaks.end() ? above->first - value : INFINITY;
        if (!(std::min(down, up) <= reach) || (below == peaks.begin() && above == peaks.end()))
          break;
        const int64_t place = (up <= down ? *above++ : *--below).second;
        if (!has_matching_neighbours(seed, place)) continue;
        if (auto found = grow(seed, place)) return found;
      }
    }
    return std::nullopt;
  }

 private:
  double error_at(int64_t position, int64_t place) const {
    if (place < 0 || place >= std::ssize(large_.reals)) return 2;
    return metric_(small_.reals[position], large_.reals[place]);
  }

  // A quick test that rejects nearly all wrong seeds.
  bool has_matching_neighbours(int64_t seed, int64_t place) const {
    const int64_t row = small_.sizes.back();
    int64_t stride = 1;
    const auto matches_along = [&](int64_t step) {
      return std::ranges::any_of(std::array<int64_t, 2>{1, -1}, [&](int64_t side) {
        const int64_t room = std::min<int64_t>(side > 0 ? row - 1 - seed % row : seed % row, 2);
        for (int64_t distance = side; std::abs(distance) <= room; distance += side) {
          if (error_at(seed + distance, place + distance * step) > element_tolerance_) return false;
        }
        return room > 0;
      });
    };
    for (size_t dim = large_.sizes.size(); dim-- > 0; stride *= large_.sizes[dim]) {
      if (matches_along(stride)) return true;
    }
    return matches_along(2);
  }

  // The error of the block that `inner` spans around the seed, once both are moved.
  double error_of_block(const Alignment& inner, int64_t block, int64_t seed, int64_t shift,
                        int64_t shift_in_large) const {
    RootMeanSquare error;
    const int64_t first = seed - seed % block + shift;
    for (int64_t probe = 0; probe < std::min(block, kProbes); ++probe) {
      const int64_t within = block <= kProbes ? probe
                             : probe == 0     ? seed % block
                                              : static_cast<int64_t>(mix(probe, shift) % block);
      error.add(error_at(first + within, inner[within] + shift_in_large));
    }
    return error.value();
  }

  // The longest part of an axis of `length` blocks that has one stride in the large tensor.
  std::optional<Alignment::Axis> grow_axis(const Alignment& inner, int64_t block, int64_t length,
                                           int64_t seed) {
    const int64_t index = seed / block % length;
    const std::vector<int64_t> parts = divisors_of(length);
    std::optional<Alignment::Axis> best;
    double least_error = 0;
    for (const int64_t stride : large_.strides()) {
      RootMeanSquare error;
      const auto reach = [&](int64_t side, int64_t most) {
        int64_t steps = 0;
        for (; steps < most; ++steps) {
          const int64_t shift = side * (steps + 1);
          const double found = error_of_block(inner, block, seed, shift * block, shift * stride);
          if (found > element_tolerance_) break;
          error.add(found);
        }
        return steps;
      };
      const int64_t first = index - reach(-1, index);
      const int64_t last = index + reach(1, length - 1 - index);
      const auto part = std::find_if(parts.rbegin(), parts.rend(), [&](int64_t size) {
        return index / size * size >= first && index / size * size + size - 1 <= last;
      });
      if (*part > 1 &&
          (!best || std::pair(*part, -error.value()) > std::pair(best->size, -least_error))) {
        best = {*part, stride};
        least_error = error.value();
      }
    }
    return best;
  }

  std::optional<std::pair<Alignment, double>> grow(int64_t seed, int64_t place) {
    Alignment alignment{{}, place};
    int64_t block = 1;
    bool is_whole = true;
    for (size_t dim = small_.sizes.size(); dim-- > 0 && is_whole;) {
      for (int64_t length = small_.sizes[dim]; length > 1 && is_whole;) {
        const auto axis = grow_axis(alignment, block, length, seed);
        is_whole = axis.has_value();
        if (!axis) break;
        alignment.start -= seed / block % axis->size * axis->stride;
        alignment.axes.push_back(*axis);
        block *= axis->size;
        length /= axis->size;
      }
    }
    if (block < std::min(kShortestRow, std::ssize(small_.reals))) return std::nullopt;
    if (auto found = is_whole ? accept(alignment) : std::nullopt) return found;
    ++failures_;
    const int64_t row = small_.sizes.back();
    if (row < kShortestRow || alignment.axes.front() != Alignment::Axis{row, 1} ||
        large_.sizes.back() % row != 0 || std::exchange(tried_rows_, true)) {
      return std::nullopt;
    }
    return align_rows(row);
  }

  std::optional<std::pair<Alignment, double>> align_rows(int64_t row) {
    Alignment alignment{{{row, 1}}};
    const Alignment one_row = alignment;
    const int64_t count = std::ssize(large_.reals);
    int64_t expected = 0;
    for (int64_t first = 0; first < std::ssize(small_.reals); first += row) {
      int64_t tried = 0;
      for (; tried < count; tried += row, expected = (expected + row) % count) {
        if (error_under(one_row, small_.reals.subspan(first, row),
                        large_.reals.subspan(expected, row), metric_,
                        element_tolerance_) <= element_tolerance_) {
          break;
        }
      }
      if (tried >= count) return std::nullopt;
      alignment.rows.push_back(expected);
      expected = (expected + large_.sizes.back()) % count;
    }
    return accept(alignment);
  }

  std::optional<std::pair<Alignment, double>> accept(const Alignment& alignment) const {
    int64_t last = alignment.start;
    for (const auto& [size, stride] : alignment.axes) last += (size - 1) * stride;
    if (alignment.start < 0 || last >= std::ssize(large_.reals)) return std::nullopt;
    const double error = error_under(alignment, small_.reals, large_.reals, metric_, tolerance_);
    return error <= tolerance_ ? std::optional(std::pair(alignment, error)) : std::nullopt;
  }

  Searchable& small_;
  Searchable& large_;
  Metric metric_;
  double tolerance_;
  double element_tolerance_;
  int failures_ = 0;
  bool tried_rows_ = false;
};

}  // namespace

bool Alignment::is_identity() const {
  int64_t expected = 1;
  for (const auto& [size, stride] : axes) {
    if (std::exchange(expected, expected * size) != stride) return false;
  }
  return start == 0 && rows.empty();
}

int64_t Alignment::operator[](int64_t position) const {
  if (!rows.empty()) return rows[position / axes[0].size] + position % axes[0].size;
  int64_t place = start;
  for (const auto& [size, stride] : axes) {
    place += position % size * stride;
    position /= size;
  }
  return place;
}

Searchable::Searchable(std::span<const float> elements, std::span<const int64_t> shape)
    : reals(elements) {
  std::ranges::copy_if(shape, std::back_inserter(sizes), [](int64_t size) { return size > 1; });
  if (sizes.empty()) sizes.push_back(1);
}

const std::vector<int64_t>& Searchable::seeds() {
  if (seeds_) return *seeds_;
  std::vector<int64_t>& seeds = seeds_.emplace();
  const auto size_at = [&](int64_t position) { return std::abs(reals[position]); };
  for (int64_t position = 0; position < std::ssize(reals); ++position) {
    if (!std::isfinite(reals[position]) || reals[position] == 0 ||
        (seeds.size() == kSeeds && size_at(position) <= size_at(seeds.back()))) {
      continue;
    }
    seeds.insert(std::ranges::upper_bound(seeds, size_at(position), std::greater(), size_at),
                 position);
    if (seeds.size() > kSeeds) seeds.pop_back();
  }
  return seeds;
}

const std::vector<std::pair<float, int64_t>>& Searchable::peaks() {
  if (peaks_) return *peaks_;
  auto& peaks = peaks_.emplace();
  const int64_t count = std::ssize(reals);
  const int64_t run = count <= 4096 ? 1 : count <= 262'144 ? 4 : 32;
  const int64_t row = sizes.back();
  // The highest and the lowest, since a mask's large negative numbers would hide the others.
  for (int64_t first = 0; first < count;) {
    const int64_t end =
        row < run ? std::min(first + run, count) : std::min(first + run, (first / row + 1) * row);
    std::optional<int64_t> low;
    std::optional<int64_t> high;
    for (; first < end; ++first) {
      if (!std::isfinite(reals[first])) continue;
      if (reals[first] < (low ? reals[*low] : 0)) low = first;
      if (reals[first] > (high ? reals[*high] : 0)) high = first;
    }
    for (const auto& position : {low, high}) {
      if (position) peaks.emplace_back(reals[*position], *position);
    }
  }
  std::ranges::sort(peaks);
  return peaks;
}

const std::vector<int64_t>& Searchable::strides() {
  if (!strides_.empty()) return strides_;
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0; stride *= sizes[dim]) {
    for (const int64_t divisor : divisors_of(sizes[dim])) {
      if (divisor != sizes[dim] || divisor == 1) strides_.push_back(stride * divisor);
    }
  }
  return strides_;
}

double error_under(const Alignment& alignment, std::span<const float> small,
                   std::span<const float> large, Metric metric, double limit) {
  const double most = limit * limit * static_cast<double>(small.size());
  RootMeanSquare error;
  alignment.for_each(std::ssize(small), [&](int64_t position, int64_t place) {
    error.add(metric(small[position], large[place]));
    return error.squares() <= most;
  });
  return error.value();
}

std::optional<std::pair<Alignment, double>> align(Searchable& small, Searchable& large,
                                                  Metric metric, double tolerance) {
  if (small.reals.size() == large.reals.size()) {
    const Alignment identity = Alignment::identity(small.reals.size());
    const double error = error_under(identity, small.reals, large.reals, metric, tolerance);
    if (error <= tolerance) return std::pair(identity, error);
  }
  if (small.reals.size() < 4) return std::nullopt;
  return Aligner(small, large, metric, tolerance).search();
}

}  // namespace torchtap::questions::match
