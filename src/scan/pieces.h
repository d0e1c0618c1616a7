#pragma once

#include <cstdint>

#include "scan/kernels.h"

namespace torchtap::scan {

// About what is scanned in the time that it takes to start and join a thread, twice over.
inline constexpr uint64_t kRealsPerPiece = uint64_t{1} << 19;

// Cuts a walk of at least `kRealsPerPiece` reals into pieces, and shares them among at most
// `threads` threads. The cuts and the order of merging depend on the walk alone, so the sums round
// in the same way on any number of threads.
void scan_in_pieces(Kernel kernel, const Walk& walk, unsigned threads, Totals& totals);

}  // namespace torchtap::scan
