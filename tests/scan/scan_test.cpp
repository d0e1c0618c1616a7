#include "scan/scan.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <sched.h>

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

#include "scan/idle_cores.h"
#include "scan/kernels.h"
#include "scan_samples.h"

namespace torchtap::test {
namespace {

using scan::InstructionSet;

auto bits_of(const Summary& summary) { return std::bit_cast<SummaryWords>(summary); }

class ScanPath : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (GetParam() > scan::best_instruction_set()) GTEST_SKIP() << "this CPU lacks the path";
  }

  static Summary run(const StridedView& view) { return scan::summarise_with(GetParam(), view, {}); }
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

// The types that have a loop of their own for long rows: see run_body.h.
constexpr std::array kTypesWithRuns{Element::kBool, Element::kF16, Element::kBF16, Element::kF32};

TEST_P(ScanPath, MatchesTheReferenceOnLongRows) {
  Generator generator(3);
  for (const Element element : kTypesWithRuns) {
    for (const int64_t size : {319, 4095, 4096, 4097, 4351, 4352, 9001}) {
      for (const Dims& strides : {Dims{1, size + 5}, Dims{-1, size}}) {
        SCOPED_TRACE(testing::Message() << "type " << int(element) << ", size " << size);
        Sample sample{element, {size, 2}, strides};
        generator.fill(sample);
        check(sample.view());
      }
    }
  }
}

TEST_P(ScanPath, FindsOneOddValueAnywhereInALongRow) {
  // As the top of any of the float types: zeros, ordinary values of each sign, Infs and NaNs.
  constexpr std::array<uint16_t, 4> kUsual{0x0000, 0x8000, 0x3c10, 0xbc10};
  constexpr std::array<uint16_t, 9> kOdd{0x0001, 0x3c00, 0x3c20, 0xbc00, 0xbc20,
                                         0x7c00, 0x7f80, 0xff80, 0xffff};
  constexpr int64_t kSize = 4500;
  Generator generator(4);
  for (const Element element : {Element::kF16, Element::kBF16, Element::kF32}) {
    const size_t halves = bytes_of(element) / 2;
    for (const uint16_t usual : kUsual) {
      for (const uint16_t odd : kOdd) {
        SCOPED_TRACE(testing::Message() << int(element) << ": " << odd << " among " << usual);
        std::vector<uint16_t> row(kSize * halves, usual);
        const int64_t position = generator.below(2) * 4096 + generator.below(kSize - 4096);
        std::fill_n(&row[position * halves], halves, 0);
        row[(position + 1) * halves - 1] = odd;
        check({row.data(), element, Dims{kSize}, Dims{1}});
      }
    }
  }
}

TEST_P(ScanPath, GivesTheRangeOfAMaskThatIsAllOrNearlyAllTheSame) {
  for (const uint8_t usual : {0, 1, 128}) {
    for (const uint8_t odd : {0, 255}) {
      std::vector<uint8_t> mask(8192, usual);
      mask[4103] = odd;
      check({mask.data(), Element::kBool, Dims{8192}, Dims{1}});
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
    for (size_t first = 0; first < patterns.size(); first += 256) {
      check({&patterns[first], element, Dims{256}, Dims{1}});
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
    ASSERT_GE(sizes[0] * sizes[1], 2 * scan::kRealsPerThread);
    Generator(sizes[0]).fill(sample);
    const Summary alone = summarise(sample.view(), 0);
    expect_matches(alone, reference_summary(sample.view()));
    EXPECT_EQ(bits_of(summarise(sample.view(), 1000)), bits_of(alone));
  }
}

TEST(Scan, GivesTheSameBitsInAPoolThatRoundsOtherwiseOrFails) {
  Sample sample{Element::kF32, {400, 401}, {1, 3}};
  ASSERT_GE(400 * 401, scan::kMinSharedReals);
  Generator(5).fill(sample);
  const Summary alone = summarise(sample.view(), 1);
  expect_matches(alone, reference_summary(sample.view()));

  const auto rounding_up = [](unsigned count, scan::Task task) {
    std::vector<std::thread> threads(count);
    for (std::thread& thread : threads) {
      thread = std::thread([task] {
        std::fesetround(FE_UPWARD);
        task();
        EXPECT_EQ(std::fegetround(), FE_UPWARD);
      });
    }
    for (std::thread& thread : threads) thread.join();
  };
  const auto failing = [](unsigned, scan::Task) {};
  EXPECT_EQ(bits_of(summarise(sample.view(), scan::Workers{3, rounding_up})), bits_of(alone));
  EXPECT_EQ(bits_of(summarise(sample.view(), scan::Workers{3, failing})), bits_of(alone));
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
    scan::scan_in_pieces(kernel, walk, {limit}, totals);
    EXPECT_EQ(totals.nans, 100'000'007);
    return threads.size();
  }
};

TEST(Scan, UsesNoMoreThreadsThanAllowedAndKeepsSignalsFromThem) {
  for (const unsigned limit : {1, 3, 100}) EXPECT_LE(Spy::share(limit), limit);
  EXPECT_FALSE(Spy::blocks_interrupts());
}

TEST(Scan, CutsNoRowShort) {
  const std::vector<float> values(2'000'000);
  scan::Walk walk;
  scan::plan_walk({values.data(), Element::kF32, Dims{100, 100, 200}, Dims{200, 20'000, 1}},
                  scan::Parts::kAll, walk);
  const auto kernel = [](const scan::Walk& piece, scan::Totals& totals) {
    EXPECT_EQ(piece.axes[0].size, 200);
    totals.nans += piece.count;
  };
  scan::Totals totals;
  scan::scan_in_pieces(kernel, walk, {}, totals);
  EXPECT_EQ(totals.nans, values.size());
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

TEST(IdleCores, AreTheAllowedOnesThatNoRunningThreadCanBeOn) {
  EXPECT_EQ(scan::idle_cores("7.52 0.58 0.59 1/613 4711\n", 2), 1);
  EXPECT_EQ(scan::idle_cores("0.52 0.58 0.59 2/613 4711\n", 2), 0);
  EXPECT_EQ(scan::idle_cores("0.52 0.58 0.59 14/613 4711\n", 16), 2);
  EXPECT_EQ(scan::idle_cores("0.52 0.58 0.59 40/613 4711\n", 8), 0);
  EXPECT_EQ(scan::idle_cores("0.52 0.58 0.59 1/613 4711\n", 64), scan::kMaxBorrowedCores);
}

TEST(IdleCores, AreNoneIfTheSystemDoesNotCount) {
  for (const char* text : {"0.00 0.00 0.00 0/0 0\n", "", "/", "0.52 0.58 0.59 many/613"}) {
    EXPECT_EQ(scan::idle_cores(text, 8), 0) << text;
  }
}

TEST(IdleCores, AreNoneForAThreadThatIsKeptOnOneCore) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(scan::idle_cores(), 0);
  }).join();
}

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
