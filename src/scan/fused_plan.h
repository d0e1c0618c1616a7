// The host's side of the fused kernel: it plans a launch, and reads the results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "scan/fused_launch.h"
#include "scan/scan.h"

namespace torchtap::scan::fused {

// A conjugate view takes two jobs, and so two results. Any other view takes one.
size_t results_for(const StridedView& view);

// None unless the kernel has written all of them.
std::optional<Summary> read_results(std::span<const Result> results);

// The launches of one stream, and what its workspace will hold once they have run.
class Planner {
 public:
  // See Note [Memos]. A tensor smaller than this takes about as long to scan as to sample.
  static constexpr size_t kMinMemoBytes = size_t{256} << 10;

  struct Options {
    // Changes whenever the memory is known to be written. With 0 the tensor gets no memo.
    uint64_t contents = 0;
    bool may_reuse = false;
    bool reports = false;  // See Job.
  };

  explicit Planner(Workspace* workspace);

  // `view` is in the device's memory, and is not empty.
  void add(const StridedView& view, Result* results, const Options& options);

  // How many bytes finish() needs in memory that the device can read. Mostly none.
  size_t table_bytes() const;
  // The launch for all that was added, which must be the stream's next.
  const Launch& finish(std::span<std::byte> table, uint64_t suspect_launch);

  // Call it if a launch, or the jobs added so far, will not run.
  void abandon();

 private:
  struct MemoUse {
    uint64_t key = 0;
    uint64_t launch = 0;
  };

  void assign_memo(Job& job, const Options& options);

  std::vector<Job> jobs_;
  std::vector<Axis> axes_;
  std::vector<MemoUse> memos_;
  Launch launch_{};
};

}  // namespace torchtap::scan::fused
