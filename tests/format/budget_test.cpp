#include <gtest/gtest.h>

#include <filesystem>
#include <thread>
#include <vector>

#include "format/budget.h"
#include "format/directory/directory.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

constexpr uint64_t kBudget = 400'000;

uint64_t size_on_disk(const TemporaryTrace& trace) {
  uint64_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(trace.path()))
    bytes += file.file_size();
  return bytes;
}

TEST(Budget, ThreadsKeepWithinItAndEveryDroppedCallIsCounted) {
  const TemporaryTrace trace;
  constexpr uint64_t kThreads = 4;
  constexpr uint64_t kCalls = 15'000;
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (uint64_t number = 0; number < kThreads; ++number) {
      threads.emplace_back([&trace, number] {
        Stream stream(trace, size_t{8} << 20, number, kProcess, kBudget);
        OriginRecord origin;
        for (uint64_t call = 0; call < kCalls; ++call) {
          origin.module = Text::intern("layers." + std::to_string(call % 50));
          origin.compute_key();
          stream.context.origin = &origin;
          stream.chain(call, 1);
        }
        stream.close(kThreads);
      });
    }
  }
  EXPECT_LE(size_on_disk(trace), kBudget);
  const Reading reading = read_trace(trace);
  const uint64_t dropped = Ledger::read(trace.path()).dropped_calls;
  EXPECT_GT(dropped, 0);
  EXPECT_EQ(reading.calls.size() + dropped, kThreads * kCalls);
  ASSERT_EQ(reading.warnings.size(), 1);
  EXPECT_NE(reading.warnings[0].find(std::to_string(dropped)), std::string::npos);
}

TEST(Budget, ASegmentThatIsBeingWrittenIsNeverDropped) {
  const TemporaryTrace trace;
  Stream idle(trace, size_t{8} << 20, 0, kProcess, kBudget);
  idle.begin("aten::stuck", 1);
  Stream busy(trace, size_t{8} << 20, 1, kProcess, kBudget);
  busy.chain(0, 50'000);
  EXPECT_FALSE(std::filesystem::exists(trace.segment(0, 1)));
  EXPECT_TRUE(std::filesystem::exists(trace.segment(0, 0)));
}

TEST(Budget, AWriterIsRefusedWhenOpenSegmentsFillIt) {
  const TemporaryTrace trace;
  std::vector<std::unique_ptr<Stream>> streams;
  const auto open_many = [&] {
    for (uint64_t number = 0; number < 200; ++number) {
      streams.push_back(
          std::make_unique<Stream>(trace, size_t{8} << 20, number, kProcess, kBudget));
      streams.back()->chain(0, 1);
    }
  };
  EXPECT_THROW(open_many(), std::runtime_error);
  EXPECT_LE(size_on_disk(trace), kBudget);
}

}  // namespace
}  // namespace torchtap::test
