#include "scan/scan.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <exception>
#include <thread>

#include "scan/elements.h"
#include "scan/kernels.h"

namespace torchtap::scan {
namespace {

constexpr uint64_t kMaxPieces = 64;

// The outermost axis that gives pieces of similar size, or else the longest axis.
size_t axis_to_cut(const Walk& walk, uint64_t pieces) {
  size_t longest = 0;
  for (size_t axis = walk.rank; axis-- > 0;) {
    if (walk.axes[axis].size >= 4 * pieces) return axis;
    if (walk.axes[axis].size > walk.axes[longest].size) longest = axis;
  }
  return longest;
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

}  // namespace

void scan_in_pieces(Kernel kernel, const Walk& walk, unsigned threads, Totals& totals) {
  const uint64_t wanted = std::min(walk.count / kRealsPerPiece, kMaxPieces);
  const size_t axis = axis_to_cut(walk, wanted);
  const uint64_t size = walk.axes[axis].size;
  const uint64_t pieces = std::min(wanted, size);
  const auto cut = [&](uint64_t index) {
    return size / pieces * index + std::min(index, size % pieces);
  };

  std::array<Totals, kMaxPieces> results;
  std::atomic<uint64_t> next = 0;
  run_together(std::clamp<uint64_t>(threads, 1, pieces) - 1, [&] {
    for (uint64_t index = next++; index < pieces; index = next++) {
      Walk piece = walk;
      piece.narrow(axis, cut(index), cut(index + 1));
      Totals result;  // A local, because the threads share the cache lines of `results`.
      kernel(piece, result);
      results[index] = result;
    }
  });
  for (uint64_t index = 0; index < pieces; ++index) totals.merge(results[index]);
}

Summary summarise_with(InstructionSet instructions, const StridedView& view, unsigned threads) {
  if (std::ranges::find(view.sizes, 0) != view.sizes.end()) return {};
  const Element real = real_of(view.element);
  const Kernel kernel = kernel_for(real, instructions);
  Totals totals;
  const auto add = [&](Parts parts) {
    Walk walk;
    plan_walk(view, parts, walk);
    if (walk.count < 2 * kRealsPerPiece) {
      kernel(walk, totals);
    } else {
      scan_in_pieces(kernel, walk, threads, totals);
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

Summary summarise(const StridedView& view, unsigned threads) {
  return summarise_with(scan::best_instruction_set(), view, threads);
}

}  // namespace torchtap::scan
