// Keeps the program alive when a file that the recorder has mapped is emptied, as by `: > FILE` or
// logrotate's copytruncate. The next store to the mapping then raises SIGBUS.
//
// A handler for that signal looks the address up among the guarded mappings. If it is in one, the
// handler puts anonymous memory in the mapping's place and returns, so that the store succeeds.
// Any other SIGBUS goes to the handler that was there before, as though this one were not.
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

  // Puts the handler back in front if the program has installed its own since, as faulthandler and
  // DataLoader's workers do. It takes one system call if not.
  static void renew_handler();

  struct Range;

 private:
  Range* range_;
};

}  // namespace torchtap::format
