// The scan behind a C interface, for scan_speed.py.
#include <cstddef>

#include "scan/kernels.h"

using torchtap::scan::InstructionSet;

extern "C" [[gnu::visibility("default")]] int best_instruction_set() {
  return static_cast<int>(torchtap::scan::best_instruction_set());
}

// Repeats the scan here, as a call from Python takes longer than a small tensor. Returns the hash.
extern "C" [[gnu::visibility("default")]] uint64_t scan(const void* data, int element, size_t rank,
                                                        const int64_t* sizes,
                                                        const int64_t* strides, int instructions,
                                                        uint64_t repeats) {
  const torchtap::scan::StridedView view{
      data, static_cast<torchtap::scan::Element>(element), {sizes, rank}, {strides, rank}};
  uint64_t hash = 0;
  for (uint64_t repeat = 0; repeat < repeats; ++repeat) {
    hash = summarise_with(static_cast<InstructionSet>(instructions), view, {}).hash;
  }
  return hash;
}
