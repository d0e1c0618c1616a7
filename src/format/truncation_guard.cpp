#include "format/truncation_guard.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <thread>
#include <utility>

namespace torchtap::format {

// A signal handler cannot take a lock, so ranges form a list that only grows, and are reused.
struct TruncationGuard::Range {
  std::atomic<bool> taken = false;
  std::atomic<void*> start = nullptr;
  std::atomic<size_t> bytes = 0;
  std::atomic<pid_t> pid = 0;  // A forked child inherits the list, but not the mappings.
  std::atomic<bool> tripped = false;
  Range* next = nullptr;
};

namespace {

constinit std::atomic<TruncationGuard::Range*> guarded_ranges = nullptr;

// Ranges are allocated in batches, so that a writer that moves its window allocates nothing.
TruncationGuard::Range* take_range() {
  while (true) {
    for (TruncationGuard::Range* range = guarded_ranges; range != nullptr; range = range->next) {
      if (!range->taken.exchange(true)) return range;
    }
    for (int count = 0; count < 16; ++count) {
      auto* const added = new TruncationGuard::Range();
      added->next = guarded_ranges;
      while (!guarded_ranges.compare_exchange_weak(added->next, added)) {
      }
    }
  }
}

bool replace_mapping_at(const void* address) {
  for (TruncationGuard::Range* range = guarded_ranges; range != nullptr; range = range->next) {
    void* const start = range->start;
    const size_t bytes = range->bytes;
    if (start == nullptr || range->start != start || range->pid != ::getpid() ||
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start) >= bytes) {
      continue;
    }
    range->tripped = true;
    return ::mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                  0) != MAP_FAILED;
  }
  return false;
}

// A handler that the program installs may pass a signal on to the handler that it displaced, which
// is ours. If ours were a single function, the two would pass the signal back and forth forever. So
// each displaced action gets its own handler, and the chain runs from the newest to the oldest.
constexpr size_t kMaxHandlers = 16;
constinit std::array<struct sigaction, kMaxHandlers> displaced_actions{};

void on_bus_error(const struct sigaction& displaced, const siginfo_t& info) {
  const int saved_errno = errno;
  const bool is_fault = info.si_code > 0;
  if (!is_fault || !replace_mapping_at(info.si_addr)) {
    // A faulting instruction runs again on return, and faults again.
    ::sigaction(SIGBUS, &displaced, nullptr);
    if (!is_fault || info.si_code == BUS_MCEERR_AO) ::raise(SIGBUS);
  }
  errno = saved_errno;
}

constexpr auto kBusHandlers = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array<void (*)(int, siginfo_t*, void*), kMaxHandlers>{
      [](int, siginfo_t* info, void*) { on_bus_error(displaced_actions[kIndex], *info); }...};
}(std::make_index_sequence<kMaxHandlers>());

}  // namespace

void TruncationGuard::renew_handler() {
  // A lock that holds a pid, since a forked child must not wait for a thread of its parent's.
  static constinit std::atomic<pid_t> installer = 0;
  static constinit size_t used = 0;

  struct sigaction current{};
  const auto is_in_front = [&current] {
    ::sigaction(SIGBUS, nullptr, &current);
    return std::ranges::count(kBusHandlers, current.sa_sigaction) != 0;
  };
  if (is_in_front()) return;
  while (installer.exchange(::getpid()) == ::getpid()) std::this_thread::yield();
  const bool is_done = is_in_front();  // By the thread that held the lock before.
  size_t index = 0;
  while (index < used && displaced_actions[index].sa_sigaction != current.sa_sigaction) ++index;
  if (!is_done && index < kMaxHandlers) {
    if (index == used) displaced_actions[used++] = current;
    struct sigaction ours{};
    ours.sa_sigaction = kBusHandlers[index];
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (current.sa_flags & SA_RESTART);
    ::sigaction(SIGBUS, &ours, nullptr);
  }
  installer = 0;
}

TruncationGuard::TruncationGuard(void* start, size_t bytes) : range_(take_range()) {
  range_->tripped = false;
  range_->pid = ::getpid();
  range_->bytes = bytes;
  range_->start = start;
  renew_handler();
}

TruncationGuard::~TruncationGuard() {
  if (range_ == nullptr) return;
  range_->start = nullptr;
  range_->taken = false;
}

bool TruncationGuard::tripped() const { return range_->tripped; }

}  // namespace torchtap::format
