#include "scan/scan.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <csignal>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "scan/kernels.h"
#include "scan_reference.h"

namespace torchtap::test {
namespace {

using scan::InstructionSet;
using Dims = std::vector<int64_t>;

constexpr int kElementTypes = static_cast<int>(Element::kC128) + 1;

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

void expect_matches(const Summary& actual, const ReferenceSummary& expected) {
  EXPECT_EQ(actual.hash, expected.hash);
  EXPECT_EQ(actual.nans, expected.nans);
  EXPECT_EQ(actual.positive_infs, expected.positive_infs);
  EXPECT_EQ(actual.negative_infs, expected.negative_infs);
  EXPECT_EQ(actual.min, expected.min);
  EXPECT_EQ(actual.max, expected.max);
  // Only float64 can leave the range of the sums.
  if (std::isfinite(expected.sum_of_magnitudes)) {
    EXPECT_NEAR(actual.sum, expected.sum, 1e-10 * expected.sum_of_magnitudes);
  }
  if (std::isfinite(16 * expected.sum_of_magnitudes)) {
    EXPECT_NEAR(actual.weighted_sum, expected.weighted_sum,
                1e-10 * expected.sum_of_magnitudes + 1e-300);
  }
  if (std::isfinite(expected.sum_of_squares)) {
    EXPECT_NEAR(actual.sum_of_squares, expected.sum_of_squares,
                1e-10 * expected.sum_of_squares + 1e-300);
  } else {
    EXPECT_EQ(actual.sum_of_squares, HUGE_VAL);
  }
}

auto bits_of(const Summary& summary) { return std::bit_cast<SummaryWords>(summary); }

class ScanPath : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (GetParam() > scan::best_instruction_set()) GTEST_SKIP() << "this CPU lacks the path";
  }

  static Summary run(const StridedView& view) { return scan::summarise_with(GetParam(), view, 1); }
  static void check(const StridedView& view) { expect_matches(run(view), reference_summary(view)); }
};

std::string name_path(const testing::TestParamInfo<InstructionSet>& path) {
  return std::array{"Baseline", "Avx2", "Avx512"}[path.index];
}

INSTANTIATE_TEST_SUITE_P(Each, ScanPath,
                         testing::Values(InstructionSet::kBaseline, InstructionSet::kAvx2,
                                         InstructionSet::kAvx512),
                         name_path);

TEST_P(ScanPath, MatchesTheReferenceOnRandomViews) {
  for (int seed = 0; seed < 60 * kElementTypes && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    check(Generator(seed).strided(static_cast<Element>(seed % kElementTypes)).view());
  }
}

TEST_P(ScanPath, MatchesTheReferenceAroundTheEndsOfVectorsAndBlocks) {
  Generator generator(1);
  for (int type = 0; type < kElementTypes; ++type) {
    for (const int64_t near : {9, 256}) {
      for (int64_t size = near - 9; size <= near + 9; ++size) {
        SCOPED_TRACE(testing::Message() << "type " << type << ", size " << size);
        Sample sample{static_cast<Element>(type), {size}, {1}};
        generator.fill(sample);
        check(sample.view());
      }
    }
  }
}

TEST_P(ScanPath, DecodesEveryByteInVectorsAndAlone) {
  for (int type = 0; type < kElementTypes; ++type) {
    const auto element = static_cast<Element>(type);
    for (int byte = 0; byte < 256 && bytes_of(element) == 1; ++byte) {
      SCOPED_TRACE(testing::Message() << "type " << type << ", byte " << byte);
      check(Sample{element, {9}, {0}, false, false, {static_cast<uint8_t>(byte)}}.view());
    }
  }
}

TEST_P(ScanPath, DecodesEveryHalf) {
  std::vector<uint16_t> patterns(1U << 16U);
  std::iota(patterns.begin(), patterns.end(), 0);
  for (const Element element : {Element::kF16, Element::kBF16}) {
    for (size_t first = 0; first < patterns.size(); first += 32) {
      check({&patterns[first], element, Dims{32}, Dims{1}});
    }
  }
}

TEST_P(ScanPath, KeepsTheNormOfExtremeFloats) {
  for (const float value : {3e38F, -1e-30F, 1e-45F}) {
    const Summary summary = run({&value, Element::kF32, Dims{10'000}, Dims{0}});
    EXPECT_NEAR(std::sqrt(summary.sum_of_squares) / std::abs(value), 100, 1e-9);
    EXPECT_NEAR(summary.sum / value, 10'000, 1e-7);
  }
}

TEST_P(ScanPath, CountsNoInfinityWhenOnlyTheSumOverflows) {
  const double value = 1e308;
  const Summary summary = run({&value, Element::kF64, Dims{1000}, Dims{0}});
  EXPECT_EQ(summary.nans + summary.positive_infs + summary.negative_infs, 0);
  EXPECT_EQ(summary.min, value);
  EXPECT_EQ(summary.sum, HUGE_VAL);
}

TEST_P(ScanPath, GivesARangeOfPlainZerosWhereThereIsNoOther) {
  for (const float value : {NAN, INFINITY, -INFINITY, -0.0F}) {
    const Summary summary = run({&value, Element::kF32, Dims{19}, Dims{0}});
    EXPECT_EQ(std::bit_cast<uint64_t>(summary.min), 0);
    EXPECT_EQ(std::bit_cast<uint64_t>(summary.max), 0);
  }
}

TEST_P(ScanPath, NeitherChangesNorNeedsTheRoundingMode) {
  const Sample sample{Element::kF8E5M2, {3, 9}, {1, 0}, false, false, {0x00, 0x03, 0x81}};
  const ReferenceSummary expected = reference_summary(sample.view());
  std::fesetround(FE_DOWNWARD);
  const Summary summary = run(sample.view());
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  std::fesetround(FE_TONEAREST);
  expect_matches(summary, expected);
}

TEST(Scan, TakesAnyNumberOfDimensions) {
  Sample sample{Element::kC64, Dims(200, 1), Dims(200, 7)};
  for (size_t dim = 0; dim < 11; ++dim) {
    sample.sizes[dim * 17] = 2;
    sample.strides[dim * 17] = 1U << dim;
  }
  Generator(2).fill(sample);
  expect_matches(summarise(sample.view(), 1), reference_summary(sample.view()));

  Dims empty(200, 2);
  empty[100] = 0;
  EXPECT_EQ(bits_of(summarise({nullptr, Element::kF32, empty, sample.strides}, 1)), bits_of({}));
}

TEST(Scan, GivesTheSameBitsOnAnyNumberOfThreads) {
  // Overlapping strides make a large view of little memory. One is cut across rows, one along them.
  for (const Dims& sizes : {Dims{1031, 1021}, Dims{3, 350'003}}) {
    Sample sample{Element::kBF16, sizes, {-3, 1}};
    ASSERT_GE(sizes[0] * sizes[1], 2 * scan::kRealsPerPiece);
    Generator(sizes[0]).fill(sample);
    const Summary alone = summarise(sample.view(), 0);
    expect_matches(alone, reference_summary(sample.view()));
    EXPECT_EQ(bits_of(summarise(sample.view(), 1000)), bits_of(alone));
  }
}

// Stands in for a kernel, to see how a walk is shared out.
struct Spy {
  static inline std::thread::id caller;
  static inline std::mutex mutex;
  static inline std::set<std::thread::id> threads;

  static bool blocks_interrupts() {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return sigismember(&blocked, SIGINT) == 1;
  }

  static void kernel(const scan::Walk& walk, scan::Totals& totals) {
    EXPECT_EQ(blocks_interrupts(), std::this_thread::get_id() != caller);
    totals.nans += walk.count;
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
  }

  // The number of threads that took part.
  static size_t share(unsigned limit) {
    const float value = 0;
    scan::Walk walk;
    scan::plan_walk({&value, Element::kF32, Dims{100'000'007}, Dims{0}}, scan::Parts::kAll, walk);
    caller = std::this_thread::get_id();
    threads.clear();
    scan::Totals totals;
    scan::scan_in_pieces(kernel, walk, limit, totals);
    EXPECT_EQ(totals.nans, 100'000'007);
    return threads.size();
  }
};

TEST(Scan, UsesNoMoreThreadsThanAllowedAndKeepsSignalsFromThem) {
  for (const unsigned limit : {1, 3, 100}) EXPECT_LE(Spy::share(limit), limit);
  EXPECT_FALSE(Spy::blocks_interrupts());
}

#ifdef __GLIBC__
TEST(Scan, DoesTheWorkItselfIfNoThreadCanStart) {
  pthread_attr_t usual;
  pthread_attr_t impossible;
  ASSERT_EQ(pthread_getattr_default_np(&usual), 0);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, size_t{1} << 60U);
  ASSERT_EQ(pthread_setattr_default_np(&impossible), 0);
  EXPECT_EQ(Spy::share(4), 1);
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&impossible);
}
#endif

template <typename T>
uint64_t hash_of(Element element, const std::vector<T>& values) {
  const std::array<int64_t, 1> size{std::ssize(values)};
  const std::array<int64_t, 1> stride{1};
  return summarise({values.data(), element, size, stride}, 1).hash;
}

size_t repeats(std::vector<uint64_t> hashes, uint64_t mask) {
  for (uint64_t& hash : hashes) hash &= mask;
  std::sort(hashes.begin(), hashes.end());
  return hashes.end() - std::unique(hashes.begin(), hashes.end());
}

// No two are equal, and at either end 20 bits repeat about as seldom as random ones would.
void expect_unrelated(const std::vector<uint64_t>& hashes) {
  EXPECT_EQ(repeats(hashes, ~uint64_t{0}), 0);
  const double by_chance = std::pow(hashes.size(), 2) / (1U << 21U);
  for (const uint64_t mask : {uint64_t{0xfffff}, uint64_t{0xfffff} << 44U}) {
    EXPECT_LT(repeats(hashes, mask), by_chance + 5 * std::sqrt(by_chance) + 2);
  }
}

// The hashes of all sequences of 13 elements drawn from two values.
template <typename T>
std::vector<uint64_t> hash_all_masks(Element element, T off, T on) {
  std::vector<T> values(13);
  std::vector<uint64_t> hashes;
  for (unsigned mask = 0; mask < 1U << values.size(); ++mask) {
    for (size_t bit = 0; bit < values.size(); ++bit) values[bit] = mask >> bit & 1U ? on : off;
    hashes.push_back(hash_of(element, values));
  }
  return hashes;
}

TEST(ScanHash, HasTheValuesThatTracesHold) {
  EXPECT_EQ(hash_of<float>(Element::kF32, {1, 2, 3}), 0x7f8e8b56a97811d7);
  EXPECT_EQ(hash_of<int64_t>(Element::kI64, {-1, 0}), 0x1f4057b508f7b34e);
}

TEST(ScanHash, TellsMasksAndSignPatternsApart) {
  expect_unrelated(hash_all_masks<uint8_t>(Element::kBool, 0, 1));
  expect_unrelated(hash_all_masks<float>(Element::kF32, 0, -INFINITY));
  expect_unrelated(hash_all_masks<float>(Element::kF32, 0, -0.0F));
  expect_unrelated(hash_all_masks<double>(Element::kF64, 1, -1));
}

TEST(ScanHash, TellsEveryOrderApart) {
  std::vector<int64_t> values{0, 1, 2, 3, 4, 5, 6};
  std::vector<uint64_t> hashes;
  do {
    hashes.push_back(hash_of(Element::kI64, values));
  } while (std::next_permutation(values.begin(), values.end()));
  expect_unrelated(hashes);
}

TEST(ScanHash, TellsConstantOneHotAndSmallIntegerTensorsApart) {
  std::vector<uint64_t> hashes;
  for (size_t size = 4; size <= 64; ++size) {
    for (int32_t value = 0; value < 32; ++value) {
      hashes.push_back(hash_of(Element::kI32, std::vector<int32_t>(size, value)));
    }
    for (size_t hot = 0; hot < size; ++hot) {
      std::vector<int32_t> values(size);
      values[hot] = 1;
      hashes.push_back(hash_of(Element::kI32, values));
    }
  }
  for (int32_t digits = 0; digits < 4096; ++digits) {
    hashes.push_back(
        hash_of<int32_t>(Element::kI32, {digits % 16, digits / 16 % 16, digits / 256}));
  }
  expect_unrelated(hashes);
}

// These two cancel in any sum whose terms are polynomials of low degree in the position.
TEST(ScanHash, TellsTheThueMorseSequenceFromItsComplement) {
  for (size_t size = 2; size <= 1U << 15U; size *= 2) {
    std::vector<float> signs(size);
    for (size_t index = 0; index < size; ++index) signs[index] = std::popcount(index) % 2 ? 1 : -1;
    const Dims sizes{std::ssize(signs)};
    EXPECT_NE(summarise({signs.data(), Element::kF32, sizes, Dims{1}, true}, 1).hash,
              hash_of(Element::kF32, signs));
  }
}

}  // namespace
}  // namespace torchtap::test
