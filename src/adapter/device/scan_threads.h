// Chooses the threads that share the scan of a large tensor on the host. They all finish before the
// scan returns, so the program cannot change or free the tensor meanwhile.
//
// Note [Borrowing torch's threads]
// After an operator, OpenMP's threads spin on their cores for milliseconds, and a new thread would
// queue behind them. So the scan runs on those threads if it can. But GNU OpenMP does not survive a
// fork: once a thread has started its pool, a forked child hangs in its first parallel operator.
// The recorder must not cause that, in the parent or in the child. So a thread uses its pool only
// after the program itself has, in the same process and with the same number of threads.
//
// Otherwise the scan starts threads of its own, on cores that are idle.
#pragma once

#include <cstddef>
#include <cstdint>

#include "scan/scan.h"

namespace torchtap::adapter {

// An elementwise operator divides this many elements among torch's threads. It is twice the grain
// size of TensorIterator.
inline constexpr size_t kParallelElements = size_t{1} << 16;

// The calling thread has just finished such an operator on the CPU.
void note_parallel_operator();
// Whether it has noted one in this process, with the present number of threads.
bool has_noted_parallel_operator();

Workers threads_for_scan(uint64_t reals);

}  // namespace torchtap::adapter
