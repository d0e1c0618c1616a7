// Creating a trace, replacing one, and letting the launchers of one job join one.
//
// A launcher comes with the jobs that it belongs to. The trace's `job` file lists those of all
// launchers so far. A launcher joins if it shares a job with them, unless its own place in that job
// is listed already: then this is a second run, which must not be mixed into the first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// Makes `path` an empty trace. What is there already must be an empty directory or, if `force` is
// set, a trace that no one is writing. `force_option` is how the user would set it.
void create_trace(const std::string& path, bool force, std::string_view force_option);

struct JobMembership {
  // Whether a launcher also joins a trace whose other launchers have all ended.
  enum class Late : uint8_t {
    kJoins,              // No later run has the same job, as with a SLURM step.
    kJoinsUnlessForced,  // The user has named the job.
    kRefused,            // Later runs reuse it, as they do the address of a rendezvous.
  };

  // Words without spaces. The place, such as a node's rank, is empty if it is not known.
  std::string job;
  std::string place;
  Late late = Late::kRefused;
};

struct Launch {
  std::string mark;  // The absolute path of the launcher's mark: see marks.h.
  bool joined_ended_run = false;
};

// For `torchtap run`: joins the trace at `path` or else does as create_trace(), and marks the
// current process as one of its launchers.
Launch launch_into_trace(const std::string& path, bool force,
                         const std::vector<JobMembership>& jobs);

}  // namespace torchtap::format
