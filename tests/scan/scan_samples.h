// Random views for the tests of the scans, and how their summaries are compared.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "scan_reference.h"

namespace torchtap::test {

using Dims = std::vector<int64_t>;

inline constexpr int kElementTypes = static_cast<int>(Element::kC128) + 1;

// A view and the memory under it, which ends where the view does so that ASan sees any overrun.
struct Sample {
  Element element;
  Dims sizes;
  Dims strides;
  bool negative = false;
  bool conjugate = false;
  std::vector<uint8_t> memory{};
  size_t origin = 0;

  StridedView view() const {
    return {memory.data() + origin, element, sizes, strides, negative, conjugate};
  }
};

class Generator {
 public:
  explicit Generator(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }

  // Permuted, stepped, padded, flipped and broadcast at random.
  Sample strided(Element element) {
    Sample sample{element, Dims(below(5)), {}, below(5) == 0, below(3) == 0};
    const size_t rank = sample.sizes.size();
    for (int64_t& size : sample.sizes) size = 1 + below(4);
    if (rank > 0) sample.sizes[below(static_cast<int64_t>(rank))] = below(rank < 3 ? 600 : 40);

    Dims order(rank);
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(2) == 0) std::ranges::shuffle(order, engine_);
    sample.strides.resize(rank);
    int64_t extent = 1;
    for (const int64_t dim : order) {
      if (below(6) == 0) continue;
      if (below(6) == 0) extent = extent * (1 + below(3)) + below(2);
      sample.strides[dim] = below(6) == 0 ? -extent : extent;
      extent *= std::max<int64_t>(sample.sizes[dim], 1);
    }
    fill(sample);
    return sample;
  }

  // Random bits at a random alignment. Either all are small and finite, or some bytes are extreme,
  // which gives every float type its NaNs, infinities, zeros and subnormals.
  void fill(Sample& sample) {
    const auto bytes = static_cast<int64_t>(bytes_of(sample.element));
    int64_t before = below(8);
    int64_t after = bytes;
    for (size_t dim = 0; dim < sample.sizes.size(); ++dim) {
      const int64_t reach = std::max<int64_t>(sample.sizes[dim] - 1, 0) * sample.strides[dim];
      (reach < 0 ? before : after) += std::abs(reach) * bytes;
    }
    sample.origin = before;
    sample.memory.resize(before + after);
    const bool tame = below(2) == 0;
    for (uint8_t& byte : sample.memory) byte = engine_() & (tame ? 0xbfU : 0xffU);
    if (tame) return;

    constexpr std::array<uint16_t, 8> kTops{0x7f80, 0xff80, 0x7c00, 0xfc00,
                                            0x7ff0, 0xfff0, 0x8000, 0x7fff};
    const int64_t rarity = 1 + below(300);
    for (int64_t at = before % bytes; at + bytes <= before + after; at += bytes) {
      if (below(rarity) != 0) continue;
      const uint64_t top = uint64_t{kTops[below(kTops.size())]} << 48U;
      const size_t width = std::min<size_t>(bytes, 8);
      const uint64_t bits = top >> (64 - 8 * width);
      std::memcpy(&sample.memory[at], &bits, width);
    }
  }

 private:
  std::mt19937_64 engine_;
};

// `rounding` is relative to the sum of the magnitudes.
inline void expect_matches(const Summary& actual, const ReferenceSummary& expected,
                           double rounding = 1e-10) {
  EXPECT_EQ(actual.hash, expected.hash);
  EXPECT_EQ(actual.nans, expected.nans);
  EXPECT_EQ(actual.positive_infs, expected.positive_infs);
  EXPECT_EQ(actual.negative_infs, expected.negative_infs);
  EXPECT_EQ(actual.min, expected.min);
  EXPECT_EQ(actual.max, expected.max);
  // Only float64 can leave the range of the sums.
  if (std::isfinite(expected.sum_of_magnitudes)) {
    EXPECT_NEAR(actual.sum, expected.sum, rounding * expected.sum_of_magnitudes);
  }
  if (std::isfinite(16 * expected.sum_of_magnitudes)) {
    EXPECT_NEAR(actual.weighted_sum, expected.weighted_sum,
                rounding * expected.sum_of_magnitudes + 1e-300);
  }
  if (std::isfinite(expected.sum_of_squares)) {
    EXPECT_NEAR(actual.sum_of_squares, expected.sum_of_squares,
                rounding * expected.sum_of_squares + 1e-300);
  } else {
    EXPECT_EQ(actual.sum_of_squares, HUGE_VAL);
  }
}

}  // namespace torchtap::test
