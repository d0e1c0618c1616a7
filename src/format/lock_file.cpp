#include "format/lock_file.h"

#include <algorithm>
#include <optional>
#include <thread>

#include "base/file_descriptor.h"
#include "base/process_id.h"
#include "format/format.h"

namespace torchtap::format {

LockFile::LockFile(const std::string& directory, std::chrono::milliseconds timeout)
    : path_(directory + "/" + std::string(kLockName)) {
  using Clock = std::chrono::steady_clock;
  const ProcessId self = ProcessId::current();
  Clock::time_point held_since = Clock::now();
  content_ = self.line() + std::to_string(held_since.time_since_epoch().count()) + "\n";

  std::optional<std::string> held_by;
  for (std::chrono::microseconds pause(100); !try_create();
       pause = std::min<std::chrono::microseconds>(2 * pause, std::chrono::milliseconds(10))) {
    const std::optional<std::string> content = read_small_file(path_);
    if (content != held_by) held_since = Clock::now();
    held_by = content;
    const std::optional<ProcessId> holder = ProcessId::parse(content.value_or(""));
    const bool abandoned = (holder && holder->liveness(self) == Liveness::kEnded) ||
                           Clock::now() - held_since > timeout;
    // Read the file again: the holder may have unlocked just before it ended, and another process
    // may hold the lock now.
    if (!abandoned || read_small_file(path_) != content) {
      std::this_thread::sleep_for(pause);
    } else if (::unlink(path_.c_str()) != 0 && errno != ENOENT) {
      FileDescriptor::fail(errno);
    }
  }
}

bool LockFile::try_create() const {
  try {
    create_small_file(path_, content_);
    return true;
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::file_exists) throw;
    return false;
  }
}

LockFile::~LockFile() {
  if (read_small_file(path_) == content_) ::unlink(path_.c_str());
}

}  // namespace torchtap::format
