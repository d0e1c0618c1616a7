#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trace/format.h"
#include "trace/live.h"
#include "trace/stream_writer.h"

namespace torchtap {

uint64_t monotonic_ns();

struct RecordingOptions {
  std::string directory;                 // An absolute path, unless there is a consumer.
  std::optional<LiveConsumer> consumer;  // Takes the records in place of files.
  std::vector<Word> vocabulary;
  bool inner = false;
  bool follow_forks = false;
};

// What the threads of one process share of one recording.
class Recording {
 public:
  Recording(uint64_t id, RecordingOptions options);

  uint64_t id() const { return id_; }
  const RecordingOptions& options() const { return options_; }
  uint64_t since_start(uint64_t clock_ns) const { return clock_ns - start_clock_ns_; }

  std::unique_ptr<StreamWriter> open_stream();
  ThreadInfo name_this_thread();

  // Stops the recording on every thread and warns, once. The program goes on.
  void fail(const std::exception& error);
  bool failed() const { return failed_.load(std::memory_order_relaxed); }
  void count_lost_call() { lost_calls_.fetch_add(1, std::memory_order_relaxed); }

  // For when no thread writes any more.
  void close_stream(StreamWriter& writer) const;

 private:
  uint64_t id_;
  RecordingOptions options_;
  ProcessInfo process_;
  uint64_t start_clock_ns_;
  std::atomic<bool> failed_ = false;
  std::atomic<uint64_t> streams_ = 0;
  std::atomic<uint64_t> threads_ = 0;
  std::atomic<uint64_t> lost_calls_ = 0;
};

// One thread's part in a recording. It passes to another thread when its own has ended, so that
// short-lived threads do not each leave a file.
class Attachment {
 public:
  explicit Attachment(std::shared_ptr<Recording> recording)
      : recording_(std::move(recording)), wants_inner_(recording_->options().inner) {}

  Recording& recording() const { return *recording_; }
  bool wants_inner() const { return wants_inner_; }

  // The times in the events are those of monotonic_ns().
  void begin(Words definition, Event arguments);
  void end(Event results);

  void change_thread() { thread_named_ = false; }
  void close();

 private:
  void introduce_thread();

  std::shared_ptr<Recording> recording_;
  std::unique_ptr<StreamWriter> writer_;
  bool wants_inner_;
  bool thread_named_ = false;
};

}  // namespace torchtap
