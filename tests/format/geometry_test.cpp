// Geometries and known bytes, against a plain model that visits every byte.
#include "format/geometry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "base/error.h"
#include "format/stored_data.h"

namespace torchtap::format {
namespace {

TEST(Geometry, AFootprintHasNoGapsOnlyIfElementsFillIt) {
  std::mt19937 random(1);  // NOLINT(*-seed, cert-*)
  int dense = 0;
  for (int round = 0; round < 2000; ++round) {
    std::vector<int64_t> sizes(random() % 4);
    std::vector<int64_t> strides(sizes.size());
    std::ranges::generate(sizes, [&] { return 1 + random() % 3; });
    std::ranges::generate(strides, [&] { return random() % 7; });
    const Geometry geometry{2, 6, sizes, strides};
    std::set<uint64_t> starts;
    geometry.for_each_element([&](uint64_t at) { starts.insert(at); });
    const Footprint footprint = geometry.footprint().value_or(Footprint());
    EXPECT_EQ(footprint.begin, 6U);
    EXPECT_EQ(footprint.bytes(), *starts.rbegin() + 2);
    EXPECT_EQ(footprint.gaps == 0, 2 * starts.size() == footprint.bytes());
    dense += footprint.gaps == 0 ? 1 : 0;
  }
  EXPECT_GT(dense, 500);
  EXPECT_LT(dense, 1500);
}

TEST(Geometry, GatherAndScatterGoInRowMajorOrder) {
  const std::vector<int64_t> sizes{2, 3};
  const std::vector<int64_t> strides{1, 3};
  const Geometry geometry{1, 0, sizes, strides};
  std::vector<uint8_t> memory(8);
  std::iota(memory.begin(), memory.end(), 0);
  EXPECT_EQ(geometry.gather(memory.data()), (std::vector<uint8_t>{0, 3, 6, 1, 4, 7}));
  geometry.scatter(std::vector<uint8_t>{10, 11, 12, 13, 14, 15}, memory.data());
  EXPECT_EQ(memory, (std::vector<uint8_t>{10, 13, 2, 11, 14, 5, 12, 15}));
}

TEST(Geometry, WhatNoMachineCouldHoldHasNoFootprint) {
  const auto has_footprint = [](const std::vector<int64_t>& sizes,
                                const std::vector<int64_t>& strides, uint64_t begin = 0) {
    return Geometry{4, begin, sizes, strides}.footprint().has_value();
  };
  EXPECT_TRUE(has_footprint({INT64_MAX, 0}, {1, 1}));
  EXPECT_FALSE(has_footprint({-1}, {1}));
  EXPECT_FALSE(has_footprint({2}, {-1}));
  EXPECT_FALSE(has_footprint({2}, {INT64_MAX}));
  EXPECT_FALSE(has_footprint({int64_t{1} << 32, int64_t{1} << 32}, {0, 0}));
  EXPECT_FALSE(has_footprint({2}, {1}, UINT64_MAX - 3));
  EXPECT_FALSE(has_footprint({2, 2}, {1}));
}

TEST(KnownBytes, HoldsExactlyWhatWasAddedAndNotRemoved) {
  std::mt19937 random(2);  // NOLINT(*-seed, cert-*)
  const auto any_part = [&] {
    const uint64_t begin = random() % 48;
    return Footprint{begin, begin + random() % 16};
  };
  KnownBytes known(1);
  std::vector<char> model(64);
  for (int round = 0; round < 4000; ++round) {
    const Footprint changed = any_part();
    const bool adds = random() % 2 == 0;
    adds ? known.add(changed) : known.remove(changed);
    std::ranges::fill(std::span(model).subspan(changed.begin, changed.bytes()), adds ? 1 : 0);
    const Footprint asked = any_part();
    const auto held = std::ranges::count(std::span(model).subspan(asked.begin, asked.bytes()), 1);
    EXPECT_EQ(known.contains(asked), std::cmp_equal(held, asked.bytes()));
    EXPECT_EQ(known.overlaps(asked), held != 0);
  }
}

TEST(KnownBytes, APartWithGapsVouchesOnlyForItself) {
  KnownBytes known(1);
  const Footprint column{0, 40, 5};
  known.add(column);
  EXPECT_TRUE(known.contains(column));
  EXPECT_FALSE(known.contains({0, 40}));
  EXPECT_FALSE(known.contains({0, 40, 7}));
  known.remove({39, 41});
  EXPECT_FALSE(known.contains(column));
}

TEST(StoredPiece, MustFitItsStorageAndItsBlob) {
  StoredPiece piece{.storage_bytes = 16, .item_bytes = 4, .begin = 4, .sizes = {2}, .strides = {2}};
  piece.blob = {Blob::Place::kPacked, 0, 8, 0};
  EXPECT_EQ(StoredPiece::parse(piece.note()).note(), piece.note());
  piece.storage_bytes = 15;
  EXPECT_THROW(StoredPiece::parse(piece.note()), Damage);
  piece.storage_bytes = 16;
  piece.blob.bytes = 12;
  EXPECT_THROW(StoredPiece::parse(piece.note()), Damage);
}

}  // namespace
}  // namespace torchtap::format
