// The model against brute force, which lists every byte of a view and follows every element.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "core/model/producers.h"
#include "support/program.h"

namespace torchtap::test {
namespace {

struct ListedView {
  Region region;
  std::set<uint64_t> bytes;
};

ListedView random_view(std::mt19937& random) {
  const uint64_t element_bytes = uint64_t{1} << random() % 3;
  const uint64_t offset = random() % 8;
  std::vector<Word> sizes(random() % 4);
  std::vector<Word> strides(sizes.size());
  std::set<uint64_t> bytes;
  for (uint64_t byte = 0; byte < element_bytes; ++byte) bytes.insert(offset * element_bytes + byte);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    sizes[dim] = random() % 40 == 0 ? 0 : 1 + random() % 4;
    strides[dim] = random() % 14;
    for (const uint64_t byte : std::exchange(bytes, {})) {
      for (uint64_t index = 0; index < sizes[dim]; ++index) {
        bytes.insert(byte + index * strides[dim] * element_bytes);
      }
    }
  }
  return {Region(element_bytes, static_cast<int64_t>(offset), sizes, strides), bytes};
}

TEST(Region, OverlapIsExactAndCoveringIsSoundForAnyStridesAndDtypes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::array<int, 3> seen{};
  for (int round = 0; round < 20'000; ++round) {
    const ListedView a = random_view(random);
    const ListedView b = random_view(random);
    const bool shared =
        std::ranges::any_of(a.bytes, [&](uint64_t byte) { return b.bytes.contains(byte); });
    ASSERT_EQ(a.region.overlaps(b.region), shared) << "round " << round;
    const bool covers = a.region.covers(b.region);
    ASSERT_TRUE(!covers || std::ranges::includes(a.bytes, b.bytes)) << "round " << round;
    ++seen[!shared ? 0 : covers ? 1 : 2];
  }
  EXPECT_GT(std::ranges::min(seen), 200);
}

TEST(Region, SlicesOfAHugeTensorAreToldApart) {
  const std::array<Word, 3> strides{uint64_t{3} << 30, uint64_t{3} << 12, 1};
  const std::array<Word, 3> sizes{4096, uint64_t{1} << 18, 4096};
  const Region query(2, 0, sizes, strides);
  EXPECT_FALSE(query.overlaps(Region(2, 4096, sizes, strides)));
  EXPECT_TRUE(query.overlaps(Region(2, 4095, sizes, strides)));
}

TEST(Region, ASymbolicSizeMayReachAnything) {
  const std::array<Word, 1> one{1};
  const Region symbolic(4, 0, std::array{static_cast<Word>(kUnknownSize)}, one);
  EXPECT_TRUE(symbolic.covers(Region(4, 1'000'000, one, one)));
}

Memory byte_of(uint64_t storage, int64_t offset) { return {storage, Region(1, offset, {}, {})}; }

TEST(StorageVersions, TooManyWritesAreMergedRatherThanLost) {
  StorageVersions<int64_t> versions;
  const auto count = static_cast<int64_t>(3 * kMaxVersionsOfStorage);
  for (int64_t offset = 0; offset < count; ++offset) versions.write(byte_of(1, offset), offset);
  for (int64_t offset = 0; offset < count; ++offset) {
    const auto* version = versions.latest(byte_of(1, offset));
    ASSERT_NE(version, nullptr);
    EXPECT_EQ(version->value, version->merged ? 0 : offset);
    EXPECT_GT(version->time, offset);
  }
  EXPECT_TRUE(versions.latest(byte_of(1, 5))->merged);
  EXPECT_FALSE(versions.latest(byte_of(1, count - 400))->merged);
  EXPECT_EQ(versions.latest(byte_of(1, count)), nullptr);
}

TEST(StorageVersions, SaysUntilWhenItHasForgottenAndKeepsWhatIsInUse) {
  StorageVersions<> versions(16);
  for (uint64_t storage = 1; storage <= 200; ++storage) {
    versions.write(byte_of(storage, 0));
    ASSERT_NE(versions.latest(byte_of(1, 0)), nullptr);
  }
  const uint64_t forgotten = versions.forgotten_until();
  EXPECT_EQ(versions.latest(byte_of(2, 0)), nullptr);
  EXPECT_NE(versions.latest(byte_of(forgotten + 1, 0)), nullptr);
  EXPECT_GT(forgotten, 150);
}

Producer producer_of_last_input(Program& program) {
  Producers producers;
  Producer last;
  Progress progress;
  Listing(program.path(), {}).visit(progress, [&](const Entry& entry) {
    last = producers.add(entry, input_tensors(*entry.call), 0).at(0).latest;
    return true;
  });
  return last;
}

TEST(Producers, SayTheyHaveForgottenWhereAQueryStillKnows) {
  Program program;
  const uint64_t rows = 2 * kMaxVersionsOfStorage;
  const Vector table = program.data(Program::Numbers(rows));
  std::vector<Vector> views;
  views.reserve(rows);
  for (uint64_t row = 0; row < rows; ++row) views.push_back(program.slice(table, row, 1));
  const Vector early = program.slice(table, 7, 1);
  for (const Vector& view : views) program.write({"aten::fill_", {view}}, {1});
  program.item(early);
  EXPECT_EQ(producer_of_last_input(program).kind, Production::kForgotten);

  std::array queries{ProducerQuery{rows + 1, {}, UINT64_MAX}};
  Progress progress;
  find_producers(program.path(), queries, progress);
  EXPECT_EQ(queries[0].effect.kind, Production::kWritten);
  EXPECT_EQ(queries[0].call->entry.index, rows + 1 + 7);
}

TEST(Producers, ACollectiveWritesOnlyItsFirstArgument) {
  for (const bool reads_output : {true, false}) {
    Program program;
    const Vector output = program.compute({"aten::zeros", {program.data({0})}}, {0, 0});
    const Vector input = program.compute({"aten::ones", {program.data({0})}}, {1});
    program.write({"c10d::_allgather_base_", {output, input}, 0, kOperatorCollective}, {1, 2},
                  true);
    program.item(reads_output ? output : input);
    EXPECT_EQ(producer_of_last_input(program).index, reads_output ? 2 : 1);
  }
}

}  // namespace
}  // namespace torchtap::test
