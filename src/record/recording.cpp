#include "record/recording.h"

#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <tuple>
#include <utility>

#include "trace/file_sink.h"

namespace torchtap {
namespace {

uint64_t read_clock(clockid_t clock) {
  timespec now{};
  ::clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(now.tv_nsec);
}

// As torchrun and its kin announce it.
int64_t rank_of_process() {
  int64_t rank = -1;
  if (const char* text = std::getenv("RANK")) std::from_chars(text, text + std::strlen(text), rank);
  return rank;
}

ProcessInfo this_process() {
  const uint64_t now_ns = read_clock(CLOCK_REALTIME);
  auto token = static_cast<uint32_t>(now_ns);
  std::ignore = ::getrandom(&token, sizeof token, GRND_NONBLOCK);
  return {token, ::getpid(), rank_of_process(), static_cast<int64_t>(now_ns)};
}

class LiveSink final : public Sink {
 public:
  LiveSink(const LiveConsumer& consumer, uint64_t stream) : consumer_(consumer), stream_(stream) {}

  void open_segment(uint64_t /*sequence*/) override {}
  uint8_t* reserve(size_t bytes) override {
    if (bytes > record_.size()) record_.resize(bytes);
    return record_.data();
  }
  uint8_t* reserve_last() override { return record_.data(); }
  void commit(const uint8_t* end) override {
    consumer_.feed(consumer_.context, stream_, record_.data(),
                   static_cast<size_t>(end - record_.data()));
  }

 private:
  LiveConsumer consumer_;
  uint64_t stream_;
  std::vector<uint8_t> record_ = std::vector<uint8_t>(kGuaranteedBytes);
};

}  // namespace

uint64_t monotonic_ns() { return read_clock(CLOCK_MONOTONIC); }

Recording::Recording(uint64_t id, RecordingOptions options)
    : id_(id),
      options_(std::move(options)),
      process_(this_process()),
      start_clock_ns_(monotonic_ns()) {}

std::unique_ptr<StreamWriter> Recording::open_stream() {
  const uint64_t stream = streams_++;
  std::unique_ptr<Sink> sink;
  if (options_.consumer) {
    sink = std::make_unique<LiveSink>(*options_.consumer, stream);
  } else {
    sink = std::make_unique<FileSink>(options_.directory, process_, stream);
  }
  return std::make_unique<StreamWriter>(std::move(sink),
                                        StreamOptions{process_, stream, options_.vocabulary});
}

ThreadInfo Recording::name_this_thread() {
  const int64_t tid = ::syscall(SYS_gettid);
  return {tid == process_.pid ? 0 : ++threads_, tid};
}

void Recording::fail(const std::exception& error) {
  if (failed_.exchange(true)) return;
  // Not through stderr's FILE, whose lock another thread may hold.
  ::dprintf(STDERR_FILENO,
            "torchtap: warning: recording to %s stopped (%s); the program goes on unrecorded\n",
            options_.consumer ? "the log" : options_.directory.c_str(), error.what());
}

void Recording::close_stream(StreamWriter& writer) const {
  writer.close(failed() ? CloseReason::kFault : CloseReason::kStopped, streams_, lost_calls_);
}

void Attachment::begin(Words definition, Event arguments) {
  try {
    if (!recording_->failed()) [[likely]] {
      if (!thread_named_) [[unlikely]] {
        introduce_thread();
      }
      arguments.time_ns = recording_->since_start(arguments.time_ns);
      return writer_->begin(definition, arguments);
    }
  } catch (const std::exception& error) {
    recording_->fail(error);
  }
  recording_->count_lost_call();
}

void Attachment::end(Event results) {
  // Calls nest, so when none is open this one began before the recording did.
  if (!writer_ || writer_->open_calls() == 0 || recording_->failed()) return;
  try {
    results.time_ns = recording_->since_start(results.time_ns);
    writer_->end(results);
  } catch (const std::exception& error) {
    recording_->fail(error);
  }
}

[[gnu::noinline]] void Attachment::introduce_thread() {
  if (!writer_) writer_ = recording_->open_stream();
  writer_->set_thread(recording_->name_this_thread());
  thread_named_ = true;
}

void Attachment::close() {
  if (writer_) recording_->close_stream(*writer_);
  writer_.reset();
}

}  // namespace torchtap
