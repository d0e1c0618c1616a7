#pragma once

#include <cstdint>

#include "scan/kernels.h"

namespace torchtap::scan {

// Enough work to be worth starting a thread for.
inline constexpr uint64_t kRealsPerPiece = uint64_t{1} << 19U;

// Cuts a walk of at least `kRealsPerPiece` reals into pieces, and shares them among at most
// `threads` threads. The cuts and the order of merging depend on the walk alone, so the sums round
// in the same way on any number of threads.
void scan_in_pieces(Kernel kernel, const Walk& walk, unsigned threads, Totals& totals);

}  // namespace torchtap::scan
