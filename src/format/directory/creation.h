// Creating a trace, replacing a trace, and letting all launchers of one job write to the same
// trace.
//
// Each launcher lists the jobs that it belongs to, and the trace's `job` file lists those of all
// launchers so far. A launcher joins the trace if it shares a job with them, unless its own
// position in that job is already listed. In that case it belongs to a second run, which must not
// be mixed into the first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// Makes `path` an empty trace. If `path` exists, it must be an empty directory or, with `force`, a
// trace that is not being written. `force_option` is the option's name for error messages.
void create_trace(const std::string& path, bool force, std::string_view force_option);

struct JobMembership {
  // Whether a launcher also joins a trace whose other launchers have all ended.
  enum class Late : uint8_t {
    kJoins,              // No later run has the same job, as with a SLURM step.
    kJoinsUnlessForced,  // The user has named the job.
    kRefused,            // Later runs reuse the job's name, as with a rendezvous address.
  };

  // Neither contains spaces. The position, such as a node's rank, is empty if it is unknown.
  std::string job;
  std::string position;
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
