// Finds out which processes are writing a trace. --force must not replace a trace that is being
// written, and --max-size must not drop a segment that is being written.
//
// Each open stream has a *writer mark*, and each `torchtap run` a *launcher mark*: a small file
// that names its process, and is removed at the end. A process that is killed leaves its mark
// behind, so whether a mark's process is running is decided by the first of these rules that
// applies:
//
//   1. In the same container of the same host, the kernel says whether the process is running.
//   2. A writer holds an flock on its mark. A held lock proves that the writer is running. A free
//      lock proves the opposite only under the same kernel, since locks may be local to a host.
//   3. A launcher rewrites its mark every few seconds while any of its processes is running. An
//      observer watches for this *heartbeat*, so the clocks of different hosts are never compared.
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
inline constexpr std::chrono::seconds kHeartbeatTimeout = 4 * kHeartbeatPeriod;

// It keeps no descriptor open, and a forked child does not inherit its lock.
class WriterMark {
 public:
  static constexpr size_t kMaxBytes = 256;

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

// Writes a heartbeat. `beat` must differ from the previous one.
void beat_launcher_mark(const std::string& path, uint64_t beat);

// Call it once the launcher's own process has ended. Removes the marks of writers that have ended,
// and then the launcher's mark unless writers are still running on this host. Returns whether the
// launcher's mark was removed.
bool retire_launcher_mark(const std::string& path);

struct Mark {
  std::string path;
  std::string content;
  std::optional<ProcessId> process;  // Empty while the mark is being written.

  // Empty if there is no such file.
  static std::optional<Mark> read(const std::string& path);

  bool is_launcher() const;

  // By rules 1 and 2.
  Liveness liveness(const ProcessId& observer) const;
};

std::vector<Mark> read_marks(const std::string& directory);

// Applies rule 3 to the launcher marks that rules 1 and 2 cannot decide. Returns their contents
// once all have been unchanged for kHeartbeatTimeout. Returns an empty list as soon as any process
// is seen to be running.
std::vector<std::string> wait_for_silent_launchers(const std::string& directory);

}  // namespace torchtap::format
