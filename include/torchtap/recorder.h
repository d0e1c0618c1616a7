// Records a libtorch program's calls into a trace that the `torchtap` command reads.
#pragma once

#include <cstdint>
#include <string>

#include "torchtap/export.h"

namespace torchtap {

struct RecorderOptions {
  bool force = false;       // Replace an existing trace.
  bool values = false;      // Also store summaries of tensors.
  bool inner = false;       // Also store the calls that kernels make.
  uint64_t max_bytes = 0;   // Keep only the newest calls that fit in this size. 0 is no limit.
  bool replayable = false;  // Also store what `torchtap replay` needs. It implies `values`.
  bool memory = false;      // Also store allocations and frees, for `torchtap memory`.
};

// Records the calls of all threads for the lifetime of this object. Throws std::runtime_error if
// the trace cannot be created.
class TORCHTAP_API Recorder {
 public:
  explicit Recorder(const std::string& path, RecorderOptions options = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // Ends a step in all recordings.
  static void step();

 private:
  uint64_t id_ = 0;
  int exceptions_;
};

}  // namespace torchtap
