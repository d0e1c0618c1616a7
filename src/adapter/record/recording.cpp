#include "adapter/record/recording.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

#include "adapter/record/memory_log.h"
#include "base/file_descriptor.h"
#include "base/process_id.h"
#include "format/file_names.h"
#include "format/file_sink.h"

namespace torchtap::adapter {
namespace {

constinit std::atomic<uint64_t> all_steps = 0;
constinit std::atomic<int> recordings_in_setup = 0;

uint64_t read_clock(clockid_t clock) {
  timespec now{};
  ::clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(now.tv_nsec);
}

// The innermost launcher comes first: under `srun torchrun` or `srun mpirun`, SLURM's variable is
// only the index of the node.
constexpr std::array kRankVariables{
    "RANK",                  // torchrun, and the launchers that follow it
    "OMPI_COMM_WORLD_RANK",  // Open MPI
    "PMI_RANK",              // MPICH and its derivatives
    "PMIX_RANK",
    "SLURM_PROCID",
};

int64_t rank_from_environment() {
  for (const char* variable : kRankVariables) {
    int64_t rank = -1;
    if (const char* text = std::getenv(variable)) {
      std::from_chars(text, text + std::strlen(text), rank);
    }
    if (rank >= 0) return rank;
  }
  return -1;
}

ProcessInfo this_process() {
  return {random_token(), ::getpid(), rank_from_environment(),
          static_cast<int64_t>(read_clock(CLOCK_REALTIME)), HostName(host_name())};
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
      start_clock_ns_(monotonic_ns()),
      data_(options_.directory, process_, options_.max_bytes),
      environment_rank_(process_.rank),
      rank_(process_.rank),
      in_window_(options_.steps.contains(0)) {
  options_.recorded |= kRecordedGradients | kRecordedOrder;
  if ((options_.recorded & kRecordedReplay) != 0) options_.recorded |= kRecordedValues;
  if (!options_.steps.windows.empty()) {
    void* page = ::mmap(nullptr, sizeof(ClosedWindows), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::bad_alloc();
    closed_windows_ = new (page) ClosedWindows(0);
  }
  if (options_.capture.any()) {
    capturer_ =
        std::make_shared<Capturer>(options_.capture, process_prefix(options_.directory, process_));
  }
  ++recordings_in_setup;
}

Recording::~Recording() {
  end_setup(false);
  if (closed_windows_ != nullptr) ::munmap(closed_windows_, sizeof(ClosedWindows));
}

std::shared_ptr<Recording> Recording::forked() const {
  auto child = std::make_shared<Recording>(id_, options_);
  child->optimizer_steps_ = optimizer_steps_.load();
  child->marked_steps_ = marked_steps_.load();
  child->in_window_ = in_window();
  if (closed_windows_ != nullptr && in_window()) {
    child->parent_window_ = closed_windows_;
    child->closed_at_fork_ = *closed_windows_;
  }
  if (!in_setup_) child->end_setup(false);
  // The rank that the parent got from its process group takes precedence over inherited variables.
  if (child->process_.rank < 0 || child->process_.rank == environment_rank_) {
    child->rank_ = child->process_.rank = rank_;
  }
  return child;
}

bool Recording::count_optimizer_step() {
  ++optimizer_steps_;
  return step_changed();
}

bool Recording::mark_step() {
  ++marked_steps_;
  return step_changed();
}

bool Recording::step_changed() {
  ++all_steps;
  end_setup(false);
  parent_window_ = nullptr;
  const bool inside = options_.steps.contains(step());
  if (in_window_.exchange(inside) == inside) return false;
  if (!inside) ++*closed_windows_;
  return true;
}

bool Recording::follow_parent() {
  const ClosedWindows* parent = parent_window_;
  return parent != nullptr && *parent != closed_at_fork_ && in_window_.exchange(false);
}

bool Recording::any_in_setup() { return recordings_in_setup.load(std::memory_order_relaxed) > 0; }

void Recording::end_setup(bool by_model) {
  if (!in_setup_.load(std::memory_order_relaxed) || !in_setup_.exchange(false)) return;
  --recordings_in_setup;
  if (!by_model || options_.consumer || !in_window()) return;
  try {
    create_small_file(path_of(kSetupSuffix), std::to_string(since_start(monotonic_ns())) + "\n");
  } catch (const std::exception& error) {
    fail(error);
  }
}

std::optional<uint64_t> Recording::completion_slot(uint64_t collective) {
  if (options_.consumer) return std::nullopt;
  std::call_once(completions_opened_, [this] {
    try {
      completions_.emplace(path_of(kCompletionsSuffix), O_WRONLY | O_CREAT);
    } catch (const std::exception& error) {
      fail(error);
    }
  });
  if (!completions_) return std::nullopt;
  if (options_.max_bytes == 0) return collective;
  // A ring of a 512th of the budget, or of one page.
  return collective % (std::max<uint64_t>(options_.max_bytes / 512, 4096) / sizeof(Completion));
}

void Recording::complete_collective(uint64_t collective, bool failed) {
  const auto slot = completion_slot(collective);
  if (!slot || !completions_) return;
  const Completion completion{(collective + 1) << 1 | (failed ? 1 : 0),
                              since_start(monotonic_ns())};
  try {
    completions_->write_at(*slot * sizeof completion,
                           std::bit_cast<std::array<uint8_t, sizeof completion>>(completion));
  } catch (const std::exception& error) {
    fail(error);
  }
}

std::string Recording::path_of(std::string_view suffix) const {
  return process_prefix(options_.directory, process_).append(suffix);
}

uint64_t Recording::steps_of_all() { return all_steps.load(std::memory_order_relaxed); }

[[gnu::noinline, gnu::cold]] void Recording::set_rank(int64_t rank) {
  if (rank < 0 || rank_.exchange(rank) == rank || options_.consumer) return;
  FileDescriptor(path_of(kRankSuffix), O_WRONLY | O_CREAT | O_TRUNC)
      .write_at(0, std::to_string(rank) + "\n");
}

void Recording::write_exception(std::string_view content) {
  if (options_.consumer || failed() || streams_ == 0) return;
  try {
    create_small_file(path_of(kExceptionSuffix), content);
  } catch (const std::exception& error) {
    fail(error);
  }
}

std::unique_ptr<StreamWriter> Recording::open_stream() {
  const uint64_t stream = streams_++;
  std::unique_ptr<Sink> sink;
  if (options_.consumer) {
    sink = std::make_unique<LiveSink>(*options_.consumer, stream);
  } else {
    sink = std::make_unique<FileSink>(options_.directory, process_, stream, options_.max_bytes);
  }
  StreamOptions options{process_, stream, options_.vocabulary};
  options.recorded = options_.recorded;
  options.start_ns = start_clock_ns_;
  options.windows = options_.steps.text;
  return std::make_unique<StreamWriter>(std::move(sink), options);
}

void Recording::warn_of_buffering() {
  if (warned_of_buffering_.exchange(true)) return;
  ::dprintf(STDERR_FILENO,
            "torchtap: warning: the file system of %s has no shared mappings, so calls are written "
            "4 kB at a time; if process %d crashes or hangs, the trace lacks its last few hundred "
            "calls\n",
            options_.directory.c_str(), ::getpid());
}

ThreadInfo Recording::number_this_thread() {
  const int64_t tid = ::syscall(SYS_gettid);
  return {tid == process_.pid ? 0 : ++threads_, tid};
}

[[gnu::noinline, gnu::cold]] void Recording::fail(const std::exception& error) {
  if (failed_.exchange(true)) return;
  // Not through stderr's FILE, whose lock another thread may hold.
  ::dprintf(STDERR_FILENO,
            "torchtap: warning: recording to %s stopped (%s); the program goes on unrecorded\n",
            options_.consumer ? "the log" : options_.directory.c_str(), error.what());
}

void Recording::close_stream(StreamWriter& writer, CloseReason reason) const {
  writer.close(failed() ? CloseReason::kFault : reason, streams_, lost_calls_);
}

void Attachment::begin(Words definition, const Event& arguments, const CallOrigin& origin,
                       Context& context) {
  if (skipped_calls_ > 0 || (!recording_->in_window() && !in_call())) [[unlikely]] {
    ++skipped_calls_;
    return;
  }
  try {
    if (!recording_->failed()) [[likely]] {
      if (!thread_recorded_) [[unlikely]] {
        record_thread(arguments.time_ns);
      }
      context.origin = wants(kRecordedStacks) ? &origin.record : origin.without_stack;
      context.step = recording_->step();
      return writer_->begin(definition, arguments, context);
    }
  } catch (const std::exception& error) {
    recording_->fail(error);
  }
  recording_->count_lost_call();
}

// A failure stops the recording, never the program.
template <typename Write>
void Attachment::attempt(const Write& write) {
  try {
    write();
  } catch (const std::exception& error) {
    recording_->fail(error);
  }
}

void Attachment::end(const Event& results, const Findings& findings) {
  if (skipped_calls_ > 0) [[unlikely]] {
    --skipped_calls_;
    return;
  }
  // Calls nest, so when none is open this one began before the recording did.
  if (!writer_ || writer_->open_calls() == 0 || recording_->failed()) return;
  if (findings.has_options() || wants(kRecordedMemory)) return end_with_options(results, findings);
  attempt([&] { writer_->end(results, findings); });
}

// Some findings may be for other recordings.
[[gnu::noinline]] void Attachment::end_with_options(const Event& results, Findings findings) {
  if (!wants(kRecordedValues)) {
    findings.values = {};
    findings.random_state = 0;
  }
  if (!recording_->capturer()) findings.capture = {};
  if (!wants(kRecordedMemory)) findings.memory = {};
  attempt([&] { writer_->end(results, findings); });
  // The earlier segments may be dropped.
  if (wants(kRecordedMemory) && recording_->options().max_bytes != 0 &&
      std::exchange(segments_, writer_->segments()) != writer_->segments()) {
    MemoryLog::begin_epoch();
  }
}

void Attachment::add_note(NoteType type, Words words) {
  if (writer_ && !recording_->failed()) attempt([&] { writer_->add_note(type, words); });
}

void Attachment::resolve(const Delivery& delivery) {
  if (!writer_ || !wants(kRecordedValues) || recording_->failed()) return;
  attempt([&] { writer_->resolve(delivery.first_ticket, delivery.summaries, delivery.filled); });
}

void Attachment::flush() {
  if (writer_ && !recording_->failed()) attempt([&] { writer_->flush(); });
}

[[gnu::noinline]] void Attachment::record_thread(uint64_t time_ns) {
  const bool opens = !writer_;
  if (opens) writer_ = recording_->open_stream();
  writer_->set_thread(recording_->number_this_thread());
  thread_recorded_ = true;
  if (!opens) return;
  writer_->open(time_ns);
  if (writer_->buffered()) recording_->warn_of_buffering();
}

void Attachment::prepare() {
  if (!writer_) attempt([&] { record_thread(monotonic_ns()); });
}

void Attachment::close(CloseReason reason) {
  flush();
  if (writer_) recording_->close_stream(*writer_, reason);
  writer_.reset();
}

}  // namespace torchtap::adapter
