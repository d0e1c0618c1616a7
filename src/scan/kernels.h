// The steps of summarise(), which tests and benchmarks also call one by one.
#pragma once

#include <cstdint>

#include "scan/scan.h"
#include "scan/totals.h"
#include "scan/walk.h"

namespace torchtap::scan {

// A CPU that supports one of these also supports the earlier ones.
enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

InstructionSet best_instruction_set();

// Adds the reals of a walk to the totals.
using Kernel = void (*)(const Walk&, Totals&);

Kernel kernel_for(Element real, InstructionSet instructions);

// Enough work to be worth starting a thread for.
inline constexpr uint64_t kRealsPerPiece = uint64_t{1} << 19U;

// Cuts a walk of at least `kRealsPerPiece` reals into pieces, and shares them among at most
// `threads` threads. The cuts and the order of merging depend on the walk alone, so the sums round
// in the same way on any number of threads.
void scan_in_pieces(Kernel kernel, const Walk& walk, unsigned threads, Totals& totals);

// `summarise` with a chosen instruction set, which the CPU must have.
Summary summarise_with(InstructionSet instructions, const StridedView& view, unsigned threads);

}  // namespace torchtap::scan
