// The kernel for accelerators, run on the host, against the scalar reference.
#include "scan/fused_kernel.h"

#include <atomic>
#include <barrier>
#include <limits>
#include <memory>
#include <thread>

#include "scan/fused_plan.h"
#include "scan_samples.h"

namespace torchtap::test {
namespace {

constexpr double kFloat32Rounding = 2e-6;
constexpr uint64_t kNeverSuspect = UINT64_MAX;

struct HostBlock {
  unsigned index() const { return number; }
  unsigned thread() const { return own; }
  unsigned threads() const { return size; }
  void sync() const {
    if (size > 1) barrier->arrive_and_wait();
  }
  static uint32_t count(uint32_t& counter) { return ++std::atomic_ref(counter); }

  unsigned number;
  unsigned own;
  unsigned size;
  std::barrier<>* barrier;
};

// A device with two multiprocessors, each of which runs one block at a time.
void run_launch(const fused::Launch& launch, unsigned threads) {
  struct Multiprocessor {
    fused::Shared shared;
    std::barrier<> barrier;
  };
  const unsigned units = threads > 1 ? 2 : 1;
  std::vector<std::unique_ptr<Multiprocessor>> all;
  std::vector<std::jthread> running;
  for (unsigned unit = 0; unit < units; ++unit) {
    Multiprocessor& own = *all.emplace_back(new Multiprocessor{{}, std::barrier<>(threads)});
    const auto run = [&launch, &own, units, unit, threads](unsigned thread) {
      for (unsigned number = unit; number < launch.blocks; number += units) {
        const HostBlock block{launch.blocks - 1 - number, thread, threads, &own.barrier};
        fused::run_block(launch, block, own.shared);
        block.sync();
      }
    };
    if (threads == 1) return run(0);
    for (unsigned thread = 0; thread < threads; ++thread) running.emplace_back(run, thread);
  }
}

class FusedKernel : public testing::Test {
 protected:
  // One launch for all the views.
  std::vector<Summary> run(const std::vector<StridedView>& views,
                           const fused::Planner::Options& options = {}, unsigned threads = 1,
                           uint64_t suspect = kNeverSuspect) {
    std::vector<std::array<fused::Result, 2>> results(views.size());
    for (size_t index = 0; index < views.size(); ++index) {
      planner_.add(views[index], results[index].data(), options);
    }
    std::vector<std::byte> table(planner_.table_bytes());
    const fused::Launch& launch = planner_.finish(table, suspect);
    run_launch(launch, threads);
    last_ = launch;
    std::vector<Summary> summaries;
    for (size_t index = 0; index < views.size(); ++index) {
      const auto found =
          fused::read_results(std::span(results[index]).first(fused::results_for(views[index])));
      EXPECT_TRUE(found.has_value());
      summaries.push_back(found.value_or(Summary()));
    }
    return summaries;
  }

  void check(const std::vector<StridedView>& views, unsigned threads = 1) {
    const std::vector<Summary> summaries = run(views, {}, threads);
    for (size_t index = 0; index < views.size(); ++index) {
      SCOPED_TRACE(index);
      expect_matches(summaries[index], reference_summary(views[index]), kFloat32Rounding);
    }
  }

  const fused::Launch& last() const { return last_; }

 private:
  std::unique_ptr<fused::Workspace> workspace_ = std::make_unique<fused::Workspace>();
  fused::Planner planner_{workspace_.get()};
  fused::Launch last_{};
};

std::vector<Sample> random_samples(int count) {
  std::vector<Sample> samples;
  for (int seed = 0; seed < count; ++seed) {
    samples.push_back(Generator(seed).strided(static_cast<Element>(seed % kElementTypes)));
    if (std::ranges::count(samples.back().sizes, 0) != 0) samples.pop_back();
  }
  return samples;
}

TEST_F(FusedKernel, MatchesTheReferenceOnRandomViews) {
  for (const Sample& sample : random_samples(40 * kElementTypes)) check({sample.view()});
}

TEST_F(FusedKernel, TakesManyTensorsInOneLaunchOfManyThreads) {
  std::vector<Sample> samples = random_samples(2 * kElementTypes);
  for (const Element element : {Element::kBF16, Element::kF32, Element::kI64}) {
    Generator(1).fill(samples.emplace_back(Sample{element, {301, 170}, {1, 301}}));
  }
  std::vector<StridedView> views(samples.size());
  std::ranges::transform(samples, views.begin(), &Sample::view);
  // The second launch finds the workspace as the first has left it.
  for (int round = 0; round < 2; ++round) check(views, 4);
  EXPECT_NE(last().jobs, nullptr);
  EXPECT_GT(last().blocks, last().job_count + 10);
}

TEST_F(FusedKernel, DecodesBytesAndHalvesInWholePacks) {
  for (int type = 0; type < kElementTypes; ++type) {
    const auto element = static_cast<Element>(type);
    const size_t bytes = bytes_of(element);
    // Every fifth half, which includes each exponent.
    for (uint32_t bits = 0; bytes <= 2 && bits >> (8 * bytes) == 0; bits += bytes == 1 ? 1 : 5) {
      check({{&bits, element, Dims{static_cast<int64_t>(fused::kPackBytes / bytes)}, Dims{0}}});
      ASSERT_FALSE(HasFailure()) << "type " << type << ", bits " << bits;
    }
  }
}

TEST_F(FusedKernel, KeepsTheNormOfFloatsWhoseSquaresAreBeyondFloat32) {
  for (const float value : {3e38F, 1e19F, -1e-20F, 1e-45F}) {
    const Summary summary = run({{&value, Element::kF32, Dims{10'000}, Dims{0}}})[0];
    EXPECT_NEAR(std::sqrt(summary.sum_of_squares) / std::abs(value), 100, 1e-4);
  }
}

TEST_F(FusedKernel, WalksMoreAxesThanFitItsParameters) {
  Sample sample{Element::kU8, Dims(13, 2), Dims(13)};
  for (size_t dim = 0; dim < sample.strides.size(); ++dim) sample.strides[dim] = int64_t{1} << dim;
  Generator(2).fill(sample);
  check({sample.view(), sample.view()});
  EXPECT_NE(last().axes, nullptr);
}

TEST(FusedResult, IsNotReadUntilAllOfItIsWritten) {
  fused::Result result{};
  EXPECT_FALSE(fused::read_results({&result, 1}));
  result.seal = fused::seal_of(result.sums);
  EXPECT_TRUE(fused::read_results({&result, 1}));
  result.sums.nans = 1;
  EXPECT_FALSE(fused::read_results({&result, 1}));
}

class Memos : public FusedKernel {
 protected:
  static constexpr size_t kUnsampled = 9;  // In the second pack.

  Summary summarise(uint64_t contents, uint64_t suspect = kNeverSuspect) {
    return run({{data.data(), Element::kF32, sizes_, strides_}}, {contents, true}, 2, suspect)[0];
  }

  std::vector<float> data = std::vector<float>(fused::Planner::kMinMemoBytes / sizeof(float), 1);

 private:
  Dims sizes_{static_cast<int64_t>(data.size())};
  Dims strides_{1};
};

TEST_F(Memos, SpareTheScanUntilTheHostKnowsOfAWrite) {
  summarise(1);
  data[kUnsampled] = 5;
  EXPECT_EQ(summarise(1).max, 1);
  EXPECT_EQ(summarise(2).max, 5);
}

TEST_F(Memos, NoticeAWriteToAHundredthOfTheTensor) {
  for (size_t first = 0; first < data.size() * 99 / 100; first += data.size() / 7) {
    const double before = summarise(1).sum;
    std::fill_n(&data[first], data.size() / 100, 2);
    EXPECT_EQ(summarise(1).sum - before, data.size() / 100);
  }
}

TEST_F(Memos, AreNotTrustedOnceTheCallHasMadeANaN) {
  summarise(1);
  data[kUnsampled] = std::numeric_limits<float>::quiet_NaN();
  for (const float result : {1.0F, data[kUnsampled]}) {
    run({{&result, Element::kF32, {}, {}}}, {.reports = true});
    EXPECT_EQ(summarise(1, last().number).nans, std::isnan(result) ? 1 : 0);
  }
}

}  // namespace
}  // namespace torchtap::test
