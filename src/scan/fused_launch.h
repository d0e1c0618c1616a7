// What the host and the fused kernel (fused_kernel.h) pass to each other. NVRTC compiles this file
// and those that it includes, without a standard library.
#pragma once

#include <cstdint>

#include "scan/encoding.h"
#include "scan/hash.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no std::array.
namespace torchtap::scan::fused {

inline constexpr unsigned kThreads = 256;  // In a block. The kernel works with any power of two.
inline constexpr unsigned kPackBytes = 32;
inline constexpr unsigned kMaxAxes = 64;
inline constexpr unsigned kMaxPartials = 2048;
inline constexpr unsigned kMemos = 8192;
inline constexpr uint32_t kNoMemo = kMemos;

// The fields of a Summary. Until there is a finite value, `min` is above `max`.
struct Sums {
  uint64_t hash;
  uint64_t nans;
  uint64_t positive_infs;
  uint64_t negative_infs;
  double min;
  double max;
  double sum;
  double squares;
  double weighted;
};

// In the host's memory. The seal shows that the kernel has written all of it, which matters when
// the device fails and no event can tell how far it got.
struct Result {
  Sums sums;
  uint64_t seal;
};

// The sums of a tensor when it was last scanned, and a hash of a sample of it at that time.
struct Memo {
  Sums sums;
  uint64_t sample;
};

// In the device's memory, one for each stream. It starts as zeros.
struct Workspace {
  uint64_t non_finite_launch;  // The last in which a job that `reports` has found a NaN or Inf.
  uint32_t finished_blocks[kMaxPartials];
  Sums partials[kMaxPartials];
  Memo memos[kMemos];
};

// One walk (walk.h), and the blocks that share it.
struct Job {
  const unsigned char* start;
  Result* result;
  uint64_t key;
  uint64_t packs;
  Encoding encoding;
  uint32_t first_axis;
  uint32_t rank;
  uint32_t first_block;
  uint32_t blocks;
  uint32_t first_partial;
  uint32_t memo;  // No other job of the launch may have the same.
  bool negate;
  bool reuses;   // The memo is of this tensor, and the host knows of no write since.
  bool reports;  // No job of the same launch may reuse.
};

// The kernel's only parameter.
struct Launch {
  static constexpr unsigned kInlineJobs = 8;
  static constexpr unsigned kInlineAxes = 24;

  Workspace* workspace;
  uint64_t number;
  // Memos without a NaN or Inf are not trusted if this launch or a later one has reported any.
  uint64_t suspect_launch;
  // In the host's memory, or null if they fit the arrays below, which the device reads faster.
  const Job* jobs;
  const Axis* axes;
  uint32_t job_count;
  uint32_t blocks;
  Job inline_jobs[kInlineJobs];
  Axis inline_axes[kInlineAxes];
};

}  // namespace torchtap::scan::fused
// NOLINTEND(modernize-avoid-c-arrays)
