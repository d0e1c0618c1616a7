#pragma once

#include <chrono>
#include <string>

#include "base/layers.h"

namespace torchtap::format {

// Mutual exclusion among the processes of all hosts that share a trace. On cluster file systems
// flock may fail or apply to one host only, but creating a file exclusively is atomic on all of
// them.
//
// The OS does not remove the file when its holder dies. So the file names the holder, and a waiter
// takes the lock over once that process has ended or has held the lock for longer than `timeout`.
// The timeout covers a holder that is stopped in a debugger or has died on another host.
class LockFile {
 public:
  // Throws std::system_error if the directory cannot be written.
  LockFile(const std::string& directory, std::chrono::milliseconds timeout);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

 private:
  bool try_create() const;

  std::string path_;
  std::string content_;  // Unique to this acquisition.
};

}  // namespace torchtap::format
