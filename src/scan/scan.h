// Computes the Summary of a tensor's memory in one pass. A *real* is one real number: an element,
// or half of a complex element.
//
// The scan plans a *walk* that visits the reals in memory order (walk.h), splits a large walk among
// threads (scan.cpp), and runs a SIMD kernel over each row of the walk (kernel_body.h). The hash
// does not depend on the order of visiting (hash.h).
#pragma once

#include <cstdint>
#include <span>

#include "format/summary.h"

namespace torchtap::scan {

enum class Element : uint8_t {
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF8E4M3fn,
  kF8E4M3fnuz,
  kF8E5M2,
  kF8E5M2fnuz,
  kF8E8M0fnu,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC32,
  kC64,
  kC128,
};

// A tensor in host memory, of fewer than 2^63 elements. It owns nothing.
struct StridedView {
  const void* data;  // The element whose indices are all 0. It need not be aligned.
  Element element;
  std::span<const int64_t> sizes;    // Empty for a scalar.
  std::span<const int64_t> strides;  // In elements. They may be 0 or negative.
  bool negative = false;
  bool conjugate = false;
};

// A smaller view is scanned by the caller alone.
inline constexpr uint64_t kMinSharedReals = uint64_t{1} << 17U;
// Enough work to be worth starting a thread for: twice as long as starting and joining one takes.
inline constexpr uint64_t kRealsPerThread = uint64_t{1} << 18U;

// A reference to a function that several threads can run at once.
struct Task {
  void (*function)(const void* context);
  const void* context;

  void operator()() const { function(context); }
};

struct Workers {
  unsigned count = 1;  // At most this many, including the caller's.
  // Runs the task on threads that exist already, and waits for them. If it is null, the scan starts
  // threads of its own.
  void (*pool)(unsigned count, Task task) = nullptr;
};

// The threads do not affect the result. It allocates only to start threads, and does not throw.
Summary summarise(const StridedView& view, Workers workers);

inline Summary summarise(const StridedView& view, unsigned threads) {
  return summarise(view, Workers{threads});
}

}  // namespace torchtap::scan
