#pragma once

#include <cstdint>

namespace torchtap::adapter {

// What a call does with the values of an argument. python/torchtap/_kernels/hooks.py repeats it.
enum class Use : uint8_t {
  kIgnored,  // Only its shape, dtype or storage matters.
  kRead,
  kMutated,
  kOverwritten,
  kReadAfter,  // A compiled kernel reads it after writing some of it through other arguments.
};

}  // namespace torchtap::adapter
