// Keeps the program alive when a file that the recorder has mapped is truncated, as by `: > FILE`
// or logrotate's copytruncate. The next store to the mapping then raises SIGBUS.
//
// A signal handler looks the faulting address up among the guarded mappings. If it finds one, it
// replaces that mapping with anonymous memory and returns, so that the store succeeds. Any other
// SIGBUS goes to the previously installed handler.
#pragma once

#include <cstddef>
#include <utility>

#include "base/layers.h"

namespace torchtap::format {

class TruncationGuard {
 public:
  // Must be destroyed before the range is unmapped.
  TruncationGuard(void* start, size_t bytes);
  TruncationGuard(TruncationGuard&& other) noexcept
      : range_(std::exchange(other.range_, nullptr)) {}
  ~TruncationGuard();

  // Whether the mapping has been replaced, so that what is stored there no longer reaches the file.
  bool tripped() const;

  // Reinstalls the handler if the program has installed its own since, as faulthandler and
  // DataLoader workers do. Otherwise it costs one system call.
  static void renew_handler();

  struct Range;

 private:
  Range* range_;
};

}  // namespace torchtap::format
