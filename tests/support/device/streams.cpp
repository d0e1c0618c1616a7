#include "streams.h"

#include <ATen/Parallel.h>
#include <Python.h>
#include <c10/util/Exception.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "counts.h"
#include "host.h"
#include "sim.h"

namespace sim {
namespace {

constexpr StreamId kPooledStreams = 32;

struct Task {
  std::string name;
  std::function<void()> work;
  Mark after;
  // The bits of a reduction depend on the number of threads, which OpenMP keeps for each thread.
  int intra_op_threads = 0;
};

struct Queue {
  std::deque<Task> tasks;
  std::atomic<uint64_t> submitted = 0;
  std::atomic<uint64_t> finished = 0;
  std::atomic<bool> capturing = false;
  std::condition_variable has_work;
};

struct Scheduler {
  std::mutex mutex;
  std::condition_variable progress;
  std::array<Queue, 1 + kPooledStreams> queues;
  int running = 0;
  int holds = 0;
  // The assert's message is written once, before `failed` is set.
  std::string failure;
  std::atomic<bool> failed = false;
  bool forked = false;
};

thread_local int holds_of_this_thread = 0;

Scheduler& scheduler();

// A running kernel may hold a lock in torch, which the child would never see released.
void pause_for_fork() {
  std::unique_lock lock(scheduler().mutex);
  ++scheduler().holds;
  scheduler().progress.wait(lock, [] { return scheduler().running == 0; });
}

// Leaked, because the stream threads sleep on it until the process is gone.
Scheduler& scheduler() {
  static auto* const leaked = [] {
    pthread_atfork(
        pause_for_fork,
        [] {
          const std::lock_guard lock(scheduler().mutex);
          --scheduler().holds;
          scheduler().progress.notify_all();
        },
        [] { scheduler().forked = true; });
    std::atexit(drain);
    return new Scheduler;
  }();
  return *leaked;
}

Queue& queue_of(StreamId stream) { return scheduler().queues.at(stream); }

// A kernel's warnings have been given once already, by its dry run.
struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

std::optional<std::string> run_task(const Task& task) {
  if (!task.work || scheduler().failed) return std::nullopt;
  try {
    if (at::get_num_threads() != task.intra_op_threads) at::init_num_threads();
    task.work();
    return std::nullopt;
  } catch (const c10::Error& error) {
    return task.name + ": " + error.what_without_backtrace();
  } catch (const std::exception& error) {
    return task.name + ": " + error.what();
  }
}

[[noreturn]] void serve(Queue& queue) {
  const HostScope host;
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard warnings(&ignore);
  Scheduler& all = scheduler();
  std::unique_lock lock(all.mutex);
  while (true) {
    queue.has_work.wait(lock, [&] { return !queue.tasks.empty(); });
    all.progress.wait(lock, [&] { return all.holds == 0 && is_reached(queue.tasks[0].after); });
    Task task = std::move(queue.tasks[0]);
    queue.tasks.pop_front();
    ++all.running;
    lock.unlock();
    const auto failure = run_task(task);
    task = {};
    lock.lock();
    if (failure && !all.failed) {
      all.failure = *failure;
      all.failed = true;
    }
    --all.running;
    ++queue.finished;
    all.progress.notify_all();
  }
}

Mark push(StreamId stream, Task task) {
  check_usable();
  Queue& queue = queue_of(stream);
  const std::lock_guard lock(scheduler().mutex);
  if (queue.submitted == 0) std::thread(serve, std::ref(queue)).detach();
  queue.tasks.push_back(std::move(task));
  queue.has_work.notify_one();
  return {stream, ++queue.submitted};
}

void sleep_until(Mark mark) {
  std::unique_lock lock(scheduler().mutex);
  scheduler().progress.wait(lock, [&] { return is_reached(mark); });
}

}  // namespace

StreamId& current_stream() {
  thread_local StreamId stream = 0;
  return stream;
}

StreamId next_pooled_stream() {
  static std::atomic<StreamId> taken = 0;
  return 1 + taken++ % kPooledStreams;
}

Mark enqueue(std::string_view name, std::function<void()> work) {
  return push(current_stream(), {std::string(name), std::move(work), {}, at::get_num_threads()});
}

void launch(std::string_view name, std::function<void()> work) {
  enqueue(name, std::move(work));
  count_launch(name);
}

Mark end_of(StreamId stream) { return {stream, queue_of(stream).submitted}; }

bool is_reached(Mark mark) { return queue_of(mark.stream).finished >= mark.position; }

void order_after(StreamId stream, Mark mark) {
  if (stream != mark.stream && !is_reached(mark)) push(stream, {.after = mark});
}

void check_usable() {
  TORCH_CHECK(!scheduler().forked, "sim cannot be used in a forked child; use the spawn method");
  TORCH_CHECK(!scheduler().failed, "sim: device-side assert triggered in ", scheduler().failure);
}

void wait_for(Mark mark) {
  check_usable();
  if (!is_reached(mark)) {
    TORCH_CHECK(holds_of_this_thread == 0, "sim: a wait for stream ", mark.stream,
                " inside sim.held() would never end");
    auto* const python = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
    sleep_until(mark);
    if (python != nullptr) PyEval_RestoreThread(python);
  }
  // The work that was waited for may have failed.
  check_usable();
}

void wait_for_all_streams() {
  for (StreamId stream = 0; stream <= kPooledStreams; ++stream) wait_for(end_of(stream));
}

void add_hold() {
  std::unique_lock lock(scheduler().mutex);
  ++holds_of_this_thread;
  ++scheduler().holds;
  scheduler().progress.wait(lock, [] { return scheduler().running == 0; });
}

void remove_hold() {
  const std::lock_guard lock(scheduler().mutex);
  --holds_of_this_thread;
  scheduler().holds = std::max(0, scheduler().holds - 1);
  scheduler().progress.notify_all();
}

void drain() noexcept {
  if (scheduler().forked) return;
  {
    const std::lock_guard lock(scheduler().mutex);
    scheduler().holds = holds_of_this_thread = 0;
    scheduler().progress.notify_all();
  }
  for (StreamId stream = 0; stream <= kPooledStreams; ++stream) sleep_until(end_of(stream));
}

void set_capturing(StreamId stream, bool capturing) { queue_of(stream).capturing = capturing; }

bool is_capturing(StreamId stream) { return queue_of(stream).capturing; }

}  // namespace sim
