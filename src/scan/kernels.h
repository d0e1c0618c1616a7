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

// `summarise` with a chosen instruction set, which the CPU must have.
Summary summarise_with(InstructionSet instructions, const StridedView& view, unsigned threads);

}  // namespace torchtap::scan
