#include "scan/scan.h"

#include "scan/encoding.h"
#include "scan/kernels.h"
#include "scan/pieces.h"

namespace torchtap::scan {

Summary summarise_with(InstructionSet instructions, const StridedView& view, unsigned threads) {
  for (const int64_t size : view.sizes) {
    if (size == 0) return {};
  }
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
