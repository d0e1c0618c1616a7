// Who is writing a trace. --force must not replace it then, and --max-size must not drop the
// segment that a stream is writing.
//
// Each open stream has a *writer mark*, and each `torchtap run` a *launcher mark*: a small file
// that names its process, and is removed at the end. A process that is killed leaves its mark, so
// a mark is judged by the first of these that applies:
//
//   1. In the same container of the same host, the kernel says whether the process runs.
//   2. A writer holds an flock on its mark. A lock that is seen proves that the writer runs. A free
//      lock proves the opposite only under the same kernel, since locks may be local to a host.
//   3. A launcher rewrites its mark every few seconds while any of its processes runs. Whoever
//      needs to know watches for that change, and so compares no clocks.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/process_id.h"

namespace torchtap::format {

inline constexpr std::chrono::seconds kHeartbeatPeriod(3);
// A launcher on another host whose mark stays the same for this long has ended.
inline constexpr std::chrono::seconds kLongestSilence = 4 * kHeartbeatPeriod;

// It keeps no descriptor open, and a forked child does not inherit its lock.
class WriterMark {
 public:
  static constexpr size_t kMostBytes = 256;

  explicit WriterMark(std::string path);
  WriterMark(const WriterMark&) = delete;
  WriterMark& operator=(const WriterMark&) = delete;
  ~WriterMark();

 private:
  std::string path_;
  void* lock_holder_ = nullptr;
};

// Marks the current process as a launcher of the trace, and returns the path of the mark.
std::string create_launcher_mark(const std::string& directory);

// Shows other hosts that the launcher still runs. `beat` must differ from the last one.
void beat_launcher_mark(const std::string& path, uint64_t beat);

// For when the launcher's own process has ended. Removes the marks of writers that have ended, and
// then its own unless some still run on this host. Says whether it is gone.
bool retire_launcher_mark(const std::string& path);

struct Mark {
  std::string path;
  std::string content;
  std::optional<ProcessId> process;  // None while the mark is being written.

  // None if there is no such file.
  static std::optional<Mark> read(const std::string& path);

  bool is_launcher() const;

  // By rules 1 and 2.
  Liveness liveness(const ProcessId& observer) const;
};

std::vector<Mark> read_marks(const std::string& directory);

// By rule 3: the contents of the launcher marks that rules 1 and 2 cannot judge, once all of them
// have been silent for kLongestSilence. Returns nothing as soon as any launcher shows that it runs.
std::vector<std::string> wait_for_silent_launchers(const std::string& directory);

}  // namespace torchtap::format
