#include "scan/scan.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <exception>
#include <thread>

#include "scan/elements.h"
#include "scan/kernels.h"

namespace torchtap::scan {
namespace {

constexpr uint64_t kMaxPieces = 64;

// Into how many pieces an axis can be cut. Short rows are slow to scan.
uint64_t most_pieces(const Walk& walk, size_t axis) {
  constexpr uint64_t kMinCutRow = 2048;
  return axis == 0 ? walk.axes[0].size / kMinCutRow : walk.axes[axis].size;
}

// The outermost axis that gives pieces of similar size, or else the one that gives the most.
size_t axis_to_cut(const Walk& walk, uint64_t pieces) {
  size_t best = 0;
  for (size_t axis = walk.rank; axis-- > 0;) {
    if (most_pieces(walk, axis) >= 4 * pieces) return axis;
    if (most_pieces(walk, axis) > most_pieces(walk, best)) best = axis;
  }
  return best;
}

// A thread inherits its signal mask, so a thread started in this scope never receives the program's
// signals. Faults stay unblocked, because blocking them would bypass the program's crash handler.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

// Runs `work` on this thread and up to `others` new ones. A pool would not survive a fork.
template <typename Work>
void run_together(uint64_t others, const Work& work) {
  std::array<std::thread, kMaxPieces - 1> threads;
  size_t started = 0;
  if (others > 0) {
    const SignalsBlocked blocked;
    try {
      for (; started < others; ++started) threads[started] = std::thread(work);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The threads that did start take over the remaining work.
    }
  }
  work();
  for (size_t index = 0; index < started; ++index) threads[index].join();
}

// Unlike a new thread, a pool's threads do not inherit the caller's rounding mode, or its flushing
// of subnormals.
template <typename Work>
void run_in_pool(Workers workers, const Work& work) {
  std::fenv_t callers;
  std::fegetenv(&callers);
  const auto as_caller = [&] {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    work();
    std::fesetenv(&own);
  };
  using AsCaller = decltype(as_caller);
  workers.pool(workers.count,
               {[](const void* context) { (*static_cast<AsCaller*>(context))(); }, &as_caller});
  work();  // Nothing is left, unless the pool failed.
}

}  // namespace

void scan_in_pieces(Kernel kernel, const Walk& walk, Workers workers, Totals& totals) {
  const uint64_t wanted = std::min(walk.count / kRealsPerPiece, kMaxPieces);
  const size_t axis = axis_to_cut(walk, wanted);
  const uint64_t size = walk.axes[axis].size;
  const uint64_t pieces = std::min(wanted, most_pieces(walk, axis));
  const auto cut = [&](uint64_t index) {
    return size / pieces * index + std::min(index, size % pieces);
  };

  std::array<Totals, kMaxPieces> results;
  std::atomic<uint64_t> next = 0;
  const auto work = [&] {
    for (uint64_t taken = next++; taken < pieces; taken = next++) {
      // The end of a new result is the likeliest to be in cache.
      const uint64_t index = pieces - 1 - taken;
      Walk piece = walk;
      piece.narrow(axis, cut(index), cut(index + 1));
      Totals result;  // A local, because the threads share the cache lines of `results`.
      kernel(piece, result);
      results[index] = result;
    }
  };
  if (workers.pool != nullptr) {
    run_in_pool(workers, work);
  } else {
    const uint64_t worthwhile = std::clamp<uint64_t>(walk.count / kRealsPerThread, 1, pieces);
    run_together(std::clamp<uint64_t>(workers.count, 1, worthwhile) - 1, work);
  }
  for (uint64_t index = 0; index < pieces; ++index) totals.merge(results[index]);
}

Summary summarise_with(InstructionSet instructions, const StridedView& view, Workers workers) {
  if (std::ranges::find(view.sizes, 0) != view.sizes.end()) return {};
  const Element real = real_of(view.element);
  const Kernel kernel = kernel_for(real, instructions);
  Totals totals;
  const auto add = [&](Parts parts) {
    Walk walk;
    plan_walk(view, parts, walk);
    if (walk.count < kMinSharedReals) {
      kernel(walk, totals);
    } else {
      scan_in_pieces(kernel, walk, workers, totals);
    }
  };
  if (view.conjugate && real != view.element) {
    add(Parts::kReal);
    add(Parts::kImaginary);
  } else {
    add(Parts::kAll);
  }
  return totals.finish();
}

Summary summarise(const StridedView& view, Workers workers) {
  return summarise_with(scan::best_instruction_set(), view, workers);
}

}  // namespace torchtap::scan
