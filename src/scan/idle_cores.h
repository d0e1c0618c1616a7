// How many cores a scan can borrow without taking them from the program or from other processes.
#pragma once

#include <string_view>

#include "base/layers.h"

namespace torchtap::scan {

// More threads than this would only wait for memory.
inline constexpr unsigned kMaxBorrowedCores = 3;

// Cores that the calling thread may run on and that are idle now, at most kMaxBorrowedCores. 0 if
// the system does not tell. It allocates nothing, and leaves errno alone.
unsigned idle_cores();

// The same, from the text of /proc/loadavg. That counts the running threads of the whole host, so
// all of them are taken to be on the allowed cores.
unsigned idle_cores(std::string_view load_average, unsigned allowed_cores);

}  // namespace torchtap::scan
