#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "format/directory/directory.h"
#include "format/values.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

void expect_chain(const Reading& reading, size_t count) {
  ASSERT_EQ(reading.lines.size(), count);
  for (size_t number = 0; number < count; ++number) {
    ASSERT_EQ(reading.lines[number], chain_line(number));
  }
}

TEST(Stream, ReadsBackAcrossBlocksWindowsAndSegments) {
  const TemporaryTrace trace;
  Stream stream(trace, 100'000);
  stream.chain(0, 20'000);
  stream.close();
  EXPECT_GT(list_segments(trace.path()).size(), 3);
  const Reading reading = read_trace(trace);
  expect_chain(reading, 20'000);
  EXPECT_TRUE(reading.warnings.empty());
  EXPECT_EQ(reading.calls.back().start_ns, 199'990);
  EXPECT_EQ(reading.calls.back().duration_ns, 10);
}

TEST(Stream, StartsASegmentWhenScalarsFillTheDictionary) {
  const TemporaryTrace trace;
  Stream stream(trace, size_t{1} << 30);
  stream.chain(0, 40'000);
  stream.close();
  EXPECT_EQ(list_segments(trace.path()).size(), 2);
  expect_chain(read_trace(trace), 40'000);
}

TEST(Stream, KeepsACallThatSpansSegments) {
  const TemporaryTrace trace;
  Stream stream(trace, 1000);
  stream.begin("aten::outer", 1, 5, Role::kPassesOn);
  stream.chain(0, 500);
  stream.end(501, 0);
  stream.close();
  const Reading reading = read_trace(trace, {Level::kCall, {}});
  EXPECT_EQ(reading.lines, std::vector<std::string>{"$1: f32[4] = aten.outer.default($0, 5)"});
  EXPECT_EQ(reading.calls.at(0).children_ns, 5000);
}

TEST(Stream, ReadsTheNewestSegmentsWhenOlderOnesAreDropped) {
  const TemporaryTrace trace;
  Stream stream(trace, 1000);
  stream.begin("aten::outer", 1, 0, Role::kPassesOn);
  stream.chain(0, 500);
  stream.end(501, 0);
  stream.close();
  std::filesystem::remove(trace.segment(0));
  std::filesystem::remove(trace.segment(1));
  const Reading reading = read_trace(trace, {Level::kAll, {}});
  ASSERT_GT(reading.calls.size(), 300);
  EXPECT_LT(reading.calls.size(), 500);
  EXPECT_EQ(reading.calls.back().outputs.at(0).id, 501);
  EXPECT_EQ(reading.calls.back().depth, 1);
  EXPECT_FALSE(reading.calls.back().parent);
  EXPECT_EQ(reading.warnings.size(), 1);
}

TEST(Stream, KeepsStoragesOffsetsAndIdsOfAnySize) {
  const TemporaryTrace trace;
  const std::array<TensorRef, 3> tensors{
      {{uint64_t{1} << 50, 3, 1 << 20}, {2, uint64_t{1} << 40, 0}, {7, 7, kUnknownSize}}};
  const Word scalar = value_head(Tag::kTensor);
  Stream stream(trace);
  stream.begin("aten::split", 1);
  stream.writer().end({std::array{kResultIsOp, scalar, scalar, scalar}, tensors, 0});
  stream.close();
  const Reading reading = read_trace(trace);
  const std::vector<TensorRef>& outputs = reading.calls.at(0).outputs;
  ASSERT_EQ(outputs.size(), tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    EXPECT_EQ(outputs[index].id, tensors[index].id);
    EXPECT_EQ(outputs[index].storage, tensors[index].storage);
    EXPECT_EQ(outputs[index].offset, tensors[index].offset);
  }
}

TEST(Stream, HoldsEveryFinishedCallAfterSigkill) {
  const TemporaryTrace trace;
  const pid_t child = ::fork();
  if (child == 0) {
    Stream stream(trace);
    stream.chain(0, 5000);
    stream.begin("aten::hang", 5001);
    ::kill(::getpid(), SIGKILL);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status));

  Reading reading = read_trace(trace);
  EXPECT_EQ(reading.lines.back(), "aten.hang.default($5000)  # unfinished");
  reading.lines.pop_back();
  expect_chain(reading, 5000);
  EXPECT_NE(reading.warnings.at(0).find("incomplete"), std::string::npos);
}

TEST(Stream, CanBeReadWhileItIsWritten) {
  const TemporaryTrace trace;
  Stream stream(trace);
  stream.chain(0, 1);
  std::atomic<bool> done = false;
  const std::jthread writer([&] {
    for (uint64_t number = 1; number < 3000; ++number) {
      stream.chain(number, 1);
      if (number % 10 == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    done = true;
  });
  size_t before = 0;
  for (bool last = false; !last;) {
    last = done;
    Reading reading = read_trace(trace);
    if (!reading.calls.back().finished()) reading.lines.pop_back();
    EXPECT_GE(reading.lines.size(), before);
    before = reading.lines.size();
    expect_chain(reading, before);
    EXPECT_NE(reading.warnings.at(0).find("still recording"), std::string::npos);
  }
  EXPECT_EQ(before, 3000);
}

TEST(Stream, MergesThreadsAndProcessesByTime) {
  const TemporaryTrace trace;
  const auto write = [&](uint64_t number, const ProcessInfo& process, uint64_t delay_ns) {
    Stream stream(trace, 1000, number, process);
    stream.wait(delay_ns);
    stream.chain(0, 200);
    stream.close(0);
  };
  {
    const std::jthread first(write, 0, kProcess, 0);
    const std::jthread second(write, 1, kProcess, 3);
    const std::jthread other(write, 0, ProcessInfo{2, 200, 1, 6}, 0);
  }
  const Reading reading = read_trace(trace);
  ASSERT_EQ(reading.calls.size(), 600);
  for (size_t index = 0; index < 600; ++index) {
    const std::array<int64_t, 3> tids{100, 101, 200};
    ASSERT_EQ(reading.calls[index].thread.tid, tids[index % 3]);
    ASSERT_EQ(reading.calls[index].start_ns, index / 3 * 10 + index % 3 * 3);
  }
  // Threads share their tensors. Processes do not.
  EXPECT_EQ(reading.lines[1], reading.lines[0]);
  EXPECT_EQ(reading.lines[2], "$3: f32[4] = aten.add.default($2, 1)");
}

TEST(Stream, TellsHowManyCallsAFaultLost) {
  const TemporaryTrace trace;
  Stream stream(trace);
  stream.chain(0, 3);
  stream.writer().close(CloseReason::kFault, 1, 42);
  const Reading reading = read_trace(trace);
  expect_chain(reading, 3);
  EXPECT_NE(reading.warnings.at(0).find("42 calls were lost"), std::string::npos);
}

}  // namespace
}  // namespace torchtap::test
