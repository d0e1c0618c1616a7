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

// A thread takes several pieces, so that one that starts late leaves more of them to the others.
inline constexpr uint64_t kRealsPerPiece = kMinSharedReals / 4;

// Cuts a walk of at least `kMinSharedReals` reals into pieces, and shares them among the
// threads. The cuts and the order of merging depend on the walk alone, so the sums round
// in the same way on any number of threads.
void scan_in_pieces(Kernel kernel, const Walk& walk, Workers workers, Totals& totals);

// `summarise` with a chosen instruction set, which the CPU must have.
Summary summarise_with(InstructionSet instructions, const StridedView& view, Workers workers);

}  // namespace torchtap::scan
