#include "format/marks.h"

#include <sys/file.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <thread>
#include <utility>

#include "base/file_descriptor.h"
#include "format/file_names.h"

namespace torchtap::format {
namespace {

constexpr std::string_view kLockedLine = "locked\n";

// A mapping keeps the open file, and so its lock, after the descriptor is closed.
void* hold_lock(const FileDescriptor& file) {
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return nullptr;
  void* holder = ::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0);
  if (holder == MAP_FAILED) return nullptr;
  ::madvise(holder, 1, MADV_DONTFORK);
  return holder;
}

// By rule 2, for a mark whose writer has locked it.
Liveness liveness_by_lock(const std::string& path, bool same_kernel) {
  try {
    const FileDescriptor file(path, O_RDONLY);
    if (::flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
      return same_kernel ? Liveness::kEnded : Liveness::kUnknown;
    }
    return errno == EWOULDBLOCK ? Liveness::kRunning : Liveness::kUnknown;
  } catch (const std::system_error& error) {
    return error.code() == std::errc::no_such_file_or_directory ? Liveness::kEnded
                                                                : Liveness::kUnknown;
  }
}

}  // namespace

WriterMark::WriterMark(std::string path) : path_(std::move(path)) {
  const std::string line = ProcessId::current().line();
  create_small_file(path_, line);
  try {
    const FileDescriptor file(path_, O_RDWR);
    lock_holder_ = hold_lock(file);
    if (lock_holder_ != nullptr) file.write_at(line.size(), kLockedLine);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The mark is still useful without a lock: see rules 1 and 3.
  }
}

WriterMark::~WriterMark() {
  // Unmap first, because NFS renames a file that is still open instead of removing it.
  if (lock_holder_ != nullptr) ::munmap(lock_holder_, 1);
  ::unlink(path_.c_str());
}

std::string create_launcher_mark(const std::string& directory) {
  const ProcessId self = ProcessId::current();
  std::string path = process_prefix(directory, {.token = random_token(), .pid = self.pid});
  create_small_file(path.append(kLauncherSuffix), self.line());
  return path;
}

void beat_launcher_mark(const std::string& path, uint64_t beat) {
  const std::string content = read_small_file(path).value_or("");
  try {
    FileDescriptor(path, O_WRONLY).write_at(content.find('\n') + 1, std::to_string(beat) + "\n");
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The trace has been moved or deleted, or its file system is temporarily failing.
  }
}

bool retire_launcher_mark(const std::string& path) {
  const ProcessId self = ProcessId::current();
  bool writers_remain = false;
  for (const Mark& mark : read_marks(std::filesystem::path(path).parent_path())) {
    if (mark.is_launcher() || !mark.process || !mark.process->shares_kernel_with(self)) continue;
    const Liveness liveness = mark.liveness(self);
    if (liveness == Liveness::kEnded) ::unlink(mark.path.c_str());
    writers_remain = writers_remain || liveness == Liveness::kRunning;
  }
  if (!writers_remain) ::unlink(path.c_str());
  return !writers_remain;
}

std::optional<Mark> Mark::read(const std::string& path) {
  std::optional<std::string> content = read_small_file(path);
  if (!content) return std::nullopt;
  return Mark{path, *content, ProcessId::parse(*content)};
}

bool Mark::is_launcher() const { return path.ends_with(kLauncherSuffix); }

Liveness Mark::liveness(const ProcessId& observer) const {
  if (!process) return Liveness::kUnknown;
  const Liveness direct = process->liveness(observer);
  if (direct != Liveness::kUnknown || !content.ends_with(kLockedLine)) return direct;
  return liveness_by_lock(path, process->shares_kernel_with(observer));
}

std::vector<Mark> read_marks(const std::string& directory) {
  std::vector<Mark> marks;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(directory, unreadable)) {
    const std::string& path = entry.path().native();
    if (!path.ends_with(kWriterSuffix) && !path.ends_with(kLauncherSuffix)) continue;
    if (std::optional<Mark> mark = Mark::read(path)) marks.push_back(std::move(*mark));
  }
  return marks;
}

std::vector<std::string> wait_for_silent_launchers(const std::string& directory) {
  const ProcessId self = ProcessId::current();
  const auto deadline = std::chrono::steady_clock::now() + kHeartbeatTimeout;
  std::vector<std::string> first;
  for (bool again = false;; again = true) {
    std::vector<std::string> unjudged;
    for (const Mark& mark : read_marks(directory)) {
      const Liveness liveness = mark.liveness(self);
      if (liveness == Liveness::kRunning) return {};
      if (liveness == Liveness::kEnded || !mark.is_launcher()) continue;
      if (again && std::ranges::count(first, mark.content) == 0) return {};
      unjudged.push_back(mark.content);
    }
    if (unjudged.empty() || std::chrono::steady_clock::now() > deadline) return unjudged;
    if (!again) first = unjudged;
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

}  // namespace torchtap::format
