// Locks and marks, which let processes share a trace even when some are killed or misbehave.
#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/error.h"
#include "format/directory/creation.h"
#include "format/lock_file.h"
#include "format/marks.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

// So long that a test which waits for it runs into its time limit.
constexpr std::chrono::hours kEndlessPatience(1);

// An earlier process with the same pid.
ProcessId ended_process() {
  ProcessId process = ProcessId::current();
  --process.start_ticks;
  return process;
}

ProcessId process_on_another_host() {
  return {.pid = 1, .start_ticks = 1, .pid_namespace = 1, .boot = "other", .host = "node 2"};
}

std::string lock_path(const TemporaryTrace& trace) { return trace.path() + "/" + kLockName.data(); }

TEST(ProcessId, IsKnownToRunOrToHaveEndedOnlyOnItsOwnHost) {
  const ProcessId self = ProcessId::current();
  const auto liveness = [&](const ProcessId& process) {
    return ProcessId::parse(process.line() + "more").value_or(ProcessId()).liveness(self);
  };
  EXPECT_EQ(liveness(self), Liveness::kRunning);
  EXPECT_EQ(liveness(ended_process()), Liveness::kEnded);
  EXPECT_EQ(liveness(process_on_another_host()), Liveness::kUnknown);
  for (const char* text : {"", "1 2 3 boot host", "-1 2 3 boot host\n", "1 2\n", "x\n"}) {
    EXPECT_FALSE(ProcessId::parse(text)) << text;
  }
}

TEST(LockFile, LetsOneHolderInAtATime) {
  const TemporaryTrace trace;
  const std::string counter = trace.path() + "/counter";
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 50; ++round) {
          const LockFile lock(trace.path(), kEndlessPatience);
          write_file(counter, read_file(counter) + ".");
        }
      });
    }
  }
  EXPECT_EQ(read_file(counter).size(), 200);
  EXPECT_FALSE(std::filesystem::exists(lock_path(trace)));
}

TEST(LockFile, IsTakenOverFromAHolderThatHasEndedOrStaysSilent) {
  const TemporaryTrace trace;
  const auto take_from = [&](const ProcessId& holder, std::chrono::milliseconds timeout) {
    write_file(lock_path(trace), holder.line());
    const LockFile lock(trace.path(), timeout);
    EXPECT_TRUE(read_file(lock_path(trace)).starts_with(ProcessId::current().line()));
  };
  take_from(ended_process(), kEndlessPatience);
  take_from(process_on_another_host(), std::chrono::milliseconds(20));
}

TEST(WriterMark, InAnotherContainerIsJudgedByItsLock) {
  const TemporaryTrace trace;
  const std::string path = trace.path() + "/1" + kWriterSuffix.data();
  ProcessId observer = ProcessId::current();
  ++observer.pid_namespace;
  std::string content;
  {
    const WriterMark mark(path);
    content = read_file(path);
    EXPECT_EQ(read_marks(trace.path()).at(0).liveness(observer), Liveness::kRunning);
  }
  write_file(path, content);  // As if the writer had been killed.
  EXPECT_EQ(read_marks(trace.path()).at(0).liveness(observer), Liveness::kEnded);
  EXPECT_EQ(read_marks(trace.path()).at(0).liveness(process_on_another_host()), Liveness::kUnknown);
}

TEST(Creation, ReplacesATraceOnlyOnceItsStreamsAreClosed) {
  const TemporaryTrace trace;
  Stream stream(trace);
  stream.chain(0, 1);
  EXPECT_THROW(create_trace(trace.path(), true, "force"), TraceError);
  stream.close();
  create_trace(trace.path(), true, "force");
  EXPECT_FALSE(std::filesystem::exists(trace.segment(0)));
}

TEST(Truncation, StopsTheWriterOfThatFileAlone) {
  const TemporaryTrace trace;
  const auto write = [&](uint64_t number) {
    Stream stream(trace, size_t{8} << 20, number);
    stream.chain(0, 10);
    if (number == 0) {
      stream.chain(10, 5000);
    } else {
      std::filesystem::resize_file(trace.segment(0, number), 0);
      EXPECT_THROW(stream.chain(10, 5000), std::runtime_error);
    }
    stream.close();
  };
  {
    std::vector<std::jthread> threads(3);
    for (uint64_t number = 0; number < threads.size(); ++number) {
      threads[number] = std::jthread(write, number);
    }
  }
  EXPECT_EQ(read_trace(trace).calls.size(), 5010);
  EXPECT_EQ(std::filesystem::file_size(trace.segment(0, 1)), 0);
}

}  // namespace
}  // namespace torchtap::test
