#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "adapter/device/summary_queue.h"
#include "adapter/origin/locator.h"
#include "adapter/record/capturer.h"
#include "adapter/record/step_windows.h"
#include "base/file_descriptor.h"
#include "format/data_writer.h"
#include "format/format.h"
#include "format/live.h"
#include "format/stream_writer.h"

namespace torchtap::adapter {

uint64_t monotonic_ns();

struct RecordingOptions {
  std::string directory;                 // An absolute path, unless there is a consumer.
  std::optional<LiveConsumer> consumer;  // Receives the records instead of files.
  std::vector<Word> vocabulary;
  uint64_t recorded = 0;   // The kRecorded flags.
  uint64_t max_bytes = 0;  // No limit if 0.
  CaptureOptions capture;
  StepWindows steps;
  bool stop_on_nan = false;
  bool follow_forks = false;
};

// The state of one recording that the threads of a process share.
class Recording {
 public:
  Recording(uint64_t id, RecordingOptions options);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  // The same recording, for a child process.
  std::shared_ptr<Recording> forked() const;

  uint64_t id() const { return id_; }
  const RecordingOptions& options() const { return options_; }
  uint64_t since_start(uint64_t clock_ns) const { return clock_ns - start_clock_ns_; }

  const std::shared_ptr<Capturer>& capturer() const { return capturer_; }
  DataWriter& data() { return data_; }

  // Optimizer steps are counted until the program first marks a step itself.
  uint64_t step() const {
    const uint64_t marked = marked_steps_.load(std::memory_order_relaxed);
    return marked != 0 ? marked : optimizer_steps_.load(std::memory_order_relaxed);
  }
  // Each returns whether a window has opened or closed.
  bool count_optimizer_step();
  bool mark_step();
  // Changes with each step of any recording.
  static uint64_t steps_of_all();

  bool in_window() const { return in_window_.load(std::memory_order_relaxed); }
  // A DataLoader's worker takes no steps, so a forked child's window closes with its parent's until
  // the child takes a step itself. Returns whether the window has just closed.
  bool follow_parent();
  bool follows_parent() const { return parent_window_ != nullptr; }

  // Setup ends at the first call of a model. If backward or a step comes first, the program trains
  // without a model, and none of its calls count as setup.
  static bool any_in_setup();
  void end_setup(bool by_model);

  uint64_t count_collective() { return collectives_++; }
  // Its index in the file of completions, which this creates. None if there can be no such file.
  std::optional<uint64_t> completion_slot(uint64_t collective);
  void complete_collective(uint64_t collective, bool failed);

  // Stores the exception that is ending the process or the recording, as docs/format.md lays it
  // out.
  void write_exception(std::string_view content);

  // Writes a .rank file, unless `rank` is negative or already recorded.
  void set_rank(int64_t rank);

  std::unique_ptr<StreamWriter> open_stream();
  void warn_of_buffering();  // Warns only once.
  ThreadInfo number_this_thread();

  // Stops the recording on every thread and warns once. The program continues.
  void fail(const std::exception& error);
  bool failed() const { return failed_.load(std::memory_order_relaxed); }
  void count_lost_call() { lost_calls_.fetch_add(1, std::memory_order_relaxed); }

  // Call it only once no thread is writing.
  void close_stream(StreamWriter& writer, CloseReason reason) const;

 private:
  // In memory that forked children share: counts how often a window of this process has closed.
  using ClosedWindows = std::atomic<uint64_t>;

  bool step_changed();
  std::string path_of(std::string_view suffix) const;

  uint64_t id_;
  RecordingOptions options_;
  ProcessInfo process_;
  uint64_t start_clock_ns_;
  std::shared_ptr<Capturer> capturer_;
  DataWriter data_;
  int64_t environment_rank_;
  std::atomic<int64_t> rank_;
  std::atomic<uint64_t> optimizer_steps_ = 0;
  std::atomic<uint64_t> marked_steps_ = 0;
  std::atomic<bool> in_window_;
  std::atomic<bool> in_setup_ = true;
  ClosedWindows* closed_windows_ = nullptr;
  std::atomic<const ClosedWindows*> parent_window_ = nullptr;
  uint64_t closed_at_fork_ = 0;
  std::atomic<uint64_t> collectives_ = 0;
  std::once_flag completions_opened_;
  std::optional<FileDescriptor> completions_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> warned_of_buffering_ = false;
  std::atomic<uint64_t> streams_ = 0;
  std::atomic<uint64_t> threads_ = 0;
  std::atomic<uint64_t> lost_calls_ = 0;
};

// Connects one thread to one recording. When the thread ends, another thread reuses its stream, so
// that short-lived threads do not each leave a file.
class Attachment {
 public:
  explicit Attachment(std::shared_ptr<Recording> recording)
      : recording_(std::move(recording)), recorded_(recording_->options().recorded) {}

  Recording& recording() const { return *recording_; }
  const std::shared_ptr<Recording>& shared_recording() const { return recording_; }
  bool wants(uint64_t recorded) const { return (recorded_ & recorded) != 0; }

  // The times in the events are those of monotonic_ns().
  void begin(Words definition, const Event& arguments, const CallOrigin& origin, Context& context);
  void end(const Event& results, const Findings& findings);
  bool in_call() const { return skipped_calls_ == 0 && writer_ && writer_->open_calls() > 0; }
  void add_note(NoteType type, Words words);
  void resolve(const Delivery& delivery);

  // Opens the file early, so that the first call does not wait for it. Call it on the owning
  // thread.
  void prepare();

  void flush();
  bool has_thread() const { return thread_recorded_; }
  void change_thread() { thread_recorded_ = false; }
  void close(CloseReason reason);

 private:
  template <typename Write>
  void attempt(const Write& write);
  void end_with_options(const Event& results, Findings findings);
  void record_thread(uint64_t time_ns);

  std::shared_ptr<Recording> recording_;
  std::unique_ptr<StreamWriter> writer_;
  uint64_t recorded_;
  uint64_t skipped_calls_ = 0;  // Open calls that began outside the windows.
  uint64_t segments_ = 0;       // As of the last call. Kept only for memory under a budget.
  bool thread_recorded_ = false;
};

}  // namespace torchtap::adapter
