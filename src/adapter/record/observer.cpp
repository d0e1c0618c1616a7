#include "adapter/record/observer.h"

#include <pthread.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "adapter/compat/torch_internals.h"
#include "adapter/identity/name_table.h"
#include "adapter/record/memory_log.h"
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {
namespace {

constinit thread_local ThreadRecorder* this_thread = nullptr;

std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& event);
void on_end(const at::RecordFunction& event, at::ObserverContext* context);
std::unique_ptr<at::ObserverContext> on_scope_begin(const at::RecordFunction& event);
void on_scope_end(const at::RecordFunction& event, at::ObserverContext* context);

// End callbacks can still arrive after a callback has been removed.
void set_callback(std::optional<at::CallbackHandle>& handle, bool wanted,
                  const at::RecordFunctionCallback& callback) {
  if (wanted && !handle) handle = at::addGlobalCallback(callback);
  if (!wanted && handle) {
    at::removeCallback(*handle);
    handle.reset();
  }
}

// Never destroyed: threads may call operators until the process is gone.
class Observer {
 public:
  static Observer& get() { return *instance(); }

  uint64_t start(RecordingOptions options) {
    const std::scoped_lock control(control_);
    if ((options.recorded & kRecordedMemory) != 0) hook_cpu_allocator();
    const auto recording = std::make_shared<Recording>(++last_id_, std::move(options));
    if (recordings_.empty()) {
      TensorIds::forget_storageless();
      ++fresh_starts;
    }
    {
      const std::scoped_lock lock(mutex_);
      recordings_.push_back(recording);
      for (const auto& thread : threads_) thread->attach(recording);
    }
    update_callbacks();
    return recording->id();
  }

  void stop(uint64_t id, CloseReason reason, std::string_view exception) {
    collect_all_summaries(true);
    if (ThreadRecorder* thread = this_thread) thread->write_memory_marker(false);
    DroppedStorages dropped;
    {
      const std::scoped_lock control(control_);
      const auto found = std::ranges::find(recordings_, id, &Recording::id);
      if (found == recordings_.end()) return;
      (*found)->end_setup(false);
      if (!exception.empty()) (*found)->write_exception(exception);
      for (Attachment& attachment : detach(id, dropped)) attachment.close(reason);
      update_callbacks();
    }
    dropped.release();
  }

  void mark_step() {
    bool changed = false;
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& recording : recordings_) changed |= recording->mark_step();
    }
    if (changed) windows_changed();
  }

  void windows_changed() {
    // No later call may come to fetch them.
    collect_all_summaries(true);
    const std::scoped_lock control(control_);
    update_callbacks();
  }

  // The pointers stay valid, because ThreadRecorders are never destroyed.
  std::vector<ThreadRecorder*> threads() {
    const std::scoped_lock lock(mutex_);
    std::vector<ThreadRecorder*> all;
    all.reserve(threads_.size());
    for (const auto& thread : threads_) all.push_back(thread.get());
    return all;
  }

  ThreadRecorder* adopt_this_thread() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      auto thread = std::make_unique<ThreadRecorder>();
      for (const auto& recording : recordings_) thread->attach(recording);
      idle_.reserve(threads_.size() + 1);
      idle_.push_back(threads_.emplace_back(std::move(thread)).get());
    }
    ThreadRecorder* thread = idle_.back();
    idle_.pop_back();
    ::pthread_setspecific(exit_key_, thread);
    return thread;
  }

 private:
  explicit Observer(pthread_key_t exit_key) : exit_key_(exit_key) {}

  // Needs `control_`. Scopes are observed outside the windows too, to count optimizer steps.
  void update_callbacks() {
    const bool records = std::ranges::any_of(recordings_, &Recording::in_window);
    // Storages may have changed while nothing was recorded.
    forget_summaries();
    MemoryLog::set_on(records_memory());
    recording_period = records ? ++last_period_ : 0;
    set_callback(calls_callback_, records,
                 at::RecordFunctionCallback(&on_begin, &on_end)
                     .needsInputs(true)
                     .needsOutputs(true)
                     .scopes({at::RecordScope::FUNCTION}));
    set_callback(scopes_callback_, !recordings_.empty(),
                 at::RecordFunctionCallback(&on_scope_begin, &on_scope_end)
                     .scopes({at::RecordScope::USER_SCOPE}));
  }

  bool records_memory() const {
    return std::ranges::any_of(recordings_, [](const auto& recording) {
      return recording->in_window() && (recording->options().recorded & kRecordedMemory) != 0;
    });
  }

  static Observer*& instance() {
    static Observer* observer = [] {
      // A pthread key's destructor runs after those of thread_local objects, which may call
      // operators.
      pthread_key_t key{};
      if (const int code = ::pthread_key_create(&key, &on_thread_exit)) {
        throw std::system_error(code, std::generic_category());
      }
      ::pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); }, &on_fork);
      return new Observer(key);
    }();
    return observer;
  }

  static void on_thread_exit(void* /*thread*/) {
    ThreadRecorder* thread = std::exchange(this_thread, nullptr);
    if (thread == nullptr) return;
    thread->thread_ended();
    const std::scoped_lock lock(get().mutex_);
    get().idle_.push_back(thread);
  }

  // The child leaks the parent's Observer, whose locks may be held and whose files are the
  // parent's.
  static void on_fork() {
    Observer& parent = get();
    auto* child = new Observer(parent.exit_key_);
    child->last_id_ = parent.last_id_;
    child->last_period_ = parent.last_period_ + 1;
    child->calls_callback_ = parent.calls_callback_;
    child->scopes_callback_ = parent.scopes_callback_;
    for (const auto& recording : parent.recordings_) {
      if (recording->options().follow_forks) child->recordings_.push_back(recording->forked());
      recording->end_setup(false);
    }
    const bool records = std::ranges::any_of(child->recordings_, &Recording::in_window);
    recording_period = records ? child->last_period_ : 0;
    forget_shared_names();
    TensorIds::after_fork();
    ReplayMemory::after_fork();
    MemoryLog::after_fork(child->records_memory());
    if (ThreadRecorder* thread = std::exchange(this_thread, nullptr)) thread->unmute();
    instance() = child;
  }

  std::vector<Attachment> detach(uint64_t id, DroppedStorages& dropped) {
    const std::scoped_lock lock(mutex_);
    std::vector<Attachment> attachments;
    const auto found = std::ranges::find(recordings_, id, &Recording::id);
    for (const auto& thread : threads_) {
      if (auto attachment = thread->detach(**found)) attachments.push_back(std::move(*attachment));
    }
    recordings_.erase(found);
    if (recordings_.empty()) {
      for (const auto& thread : threads_) thread->forget_tensors(dropped);
    }
    return attachments;
  }

  pthread_key_t exit_key_;

  // Held to start or stop a recording, and taken before `mutex_`. torch's locks may be taken under
  // it, but never under `mutex_`.
  std::mutex control_;
  uint64_t last_id_ = 0;
  uint64_t last_period_ = 0;
  std::optional<at::CallbackHandle> calls_callback_;
  std::optional<at::CallbackHandle> scopes_callback_;

  // Also taken by a thread at its first call and at its exit.
  std::mutex mutex_;
  std::vector<std::shared_ptr<Recording>> recordings_;  // Changed under both locks.
  std::vector<std::unique_ptr<ThreadRecorder>> threads_;
  std::vector<ThreadRecorder*> idle_;  // Recorders whose thread has ended, for reuse.
};

std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& event) {
  if (const c10::FunctionSchema* schema = schema_of(event)) {
    recorder_of_this_thread().begin(event, *schema);
  } else {
    recorder_of_this_thread().begin_range(event);
  }
  return nullptr;
}

void on_end(const at::RecordFunction& event, at::ObserverContext* /*context*/) {
  ThreadRecorder* thread = this_thread;
  if (thread == nullptr) return;
  schema_of(event) != nullptr ? thread->end(event) : thread->end_range(event);
}

// An asynchronous range, such as a collective's, is not a scope of the thread that begins it.
std::unique_ptr<at::ObserverContext> on_scope_begin(const at::RecordFunction& event) {
  if (!event.isAsync()) recorder_of_this_thread().begin_scope(event);
  return nullptr;
}

void on_scope_end(const at::RecordFunction& event, at::ObserverContext* /*context*/) {
  if (event.isAsync()) {
    if (const OpenCollective* collective = OpenCollective::current()) collective->range_ended();
  } else if (event.threadId() != at::RecordFunction::currentThreadId()) {
    for (ThreadRecorder* thread : Observer::get().threads()) thread->end_scope(event);
  } else if (ThreadRecorder* thread = this_thread) {
    thread->end_optimizer_step(event);
    thread->end_scope(event);
    thread->check_devices();
  }
}

}  // namespace

uint64_t start_recording(RecordingOptions options) {
  // When a whole program is recorded, many of its processes never call an operator. Files are then
  // opened on first use, so that those processes leave none.
  const bool prepares = !options.follow_forks;
  const uint64_t id = Observer::get().start(std::move(options));
  if (prepares) recorder_of_this_thread().prepare(id);
  return id;
}

void stop_recording(uint64_t id, CloseReason reason, std::string_view exception) {
  Observer::get().stop(id, reason, exception);
}

void flush_recordings() {
  for (ThreadRecorder* thread : Observer::get().threads()) thread->flush();
}

void collect_all_summaries(bool waits) {
  for (ThreadRecorder* thread : Observer::get().threads()) thread->collect_summaries(waits);
}

void mark_step() {
  Observer::get().mark_step();
  if (ThreadRecorder* thread = this_thread) thread->check_devices();
}

void windows_changed() { Observer::get().windows_changed(); }

ThreadRecorder& recorder_of_this_thread() {
  ThreadRecorder*& thread = this_thread;
  if (thread == nullptr) [[unlikely]] {
    thread = Observer::get().adopt_this_thread();
  }
  return *thread;
}

ThreadRecorder* recorder_of_this_thread_if_any() { return this_thread; }

std::vector<ThreadRecorder*> all_recorders() { return Observer::get().threads(); }

}  // namespace torchtap::adapter
