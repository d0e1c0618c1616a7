// libFuzzer's entry point, for the target that the build names.
#include <cstddef>
#include <cstdint>

#include "targets.h"

#ifndef TORCHTAP_FUZZ_TARGET
#define TORCHTAP_FUZZ_TARGET fuzz_trace
#endif

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  torchtap::test::TORCHTAP_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
