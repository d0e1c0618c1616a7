#include "format/directory/creation.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/escape.h"
#include "base/file_descriptor.h"
#include "format/directory/directory.h"
#include "format/lock_file.h"
#include "format/marks.h"

namespace torchtap::format {
namespace {

namespace fs = std::filesystem;

// Long, because the lock's holder may be deleting thousands of files on a slow file system.
constexpr std::chrono::minutes kCreationLockTimeout(2);

[[noreturn]] void refuse(const std::string& message) {
  throw TraceError(message, TraceError::Kind::kExists);
}

bool is_part_of_trace(const fs::directory_entry& entry) {
  const auto any_is = [](std::initializer_list<std::string_view> names, const fs::path& name) {
    return std::ranges::count(names, name.native()) != 0;
  };
  // NFS renames a file to .nfsNNN if it is deleted while it is open.
  return !entry.is_directory() &&
         (any_is(
              {kSegmentSuffix, kRankSuffix, kCaptureSuffix, kDataSuffix, kSetupSuffix,
               kCompletionsSuffix, kExceptionSuffix, kErrorSuffix, kWriterSuffix, kLauncherSuffix},
              entry.path().extension()) ||
          any_is({kManifestName, kLedgerName, kJobName, kLockName}, entry.path().filename()) ||
          entry.path().filename().native().starts_with(".nfs"));
}

// Whether any process is writing a trace, and which.
struct Activity {
  Liveness liveness = Liveness::kEnded;
  ProcessId process;

  // `silent` holds the contents of the launcher marks whose heartbeat has stopped. It is absent if
  // the caller has not waited for heartbeats.
  static Activity of(const std::string& path,
                     const std::optional<std::vector<std::string>>& silent) {
    const ProcessId self = ProcessId::current();
    const std::vector<Mark> marks = read_marks(path);
    Activity activity;
    for (const Mark& mark : marks) {
      if (!mark.process) continue;
      const ProcessId& process = *mark.process;
      Liveness liveness = mark.liveness(self);
      if (liveness == Liveness::kUnknown && silent && mark.is_launcher()) {
        liveness =
            std::ranges::count(*silent, mark.content) != 0 ? Liveness::kEnded : Liveness::kRunning;
      }
      if (liveness == Liveness::kRunning) return {liveness, process};
      // A launcher's heartbeat also covers the writers on its machine.
      const auto is_its_launcher = [&](const Mark& other) {
        return other.is_launcher() && other.process && other.process->shares_kernel_with(process);
      };
      if (liveness == Liveness::kUnknown && std::ranges::none_of(marks, is_its_launcher)) {
        activity = {liveness, process};
      }
    }
    return activity;
  }

  std::string writer() const {
    return "process " + std::to_string(process.pid) + " on " + in_quotes(process.host);
  }
};

struct TraceOpener {
  fs::path path;
  bool force;
  std::string_view force_option;
  bool is_launcher;
  std::span<const JobMembership> jobs;

  Launch open() const {
    try {
      return open_or_fail();
    } catch (const std::system_error& error) {
      throw TraceError("cannot create the trace " + in_quotes(path.native()) + ": " +
                       error.code().message() + "; choose another path");
    }
  }

 private:
  Launch open_or_fail() const {
    if (!fs::exists(fs::symlink_status(path))) fs::create_directories(path);
    // Nothing is written into an unrelated directory, not even the lock. In this order, the checks
    // also pass while another launcher is creating the trace.
    if (!fs::is_directory(path) ||
        !(fs::is_empty(path) || fs::exists(path / kLockName) || read_manifest(path))) {
      refuse_non_trace();
    }
    if (!force && jobs.empty() && read_manifest(path)) refuse_existing(Activity::of(path, {}));
    // Before taking the lock, so that all launchers of a job wait at the same time.
    const std::vector<std::string> silent = wait_for_silent_launchers(path);

    const LockFile lock(path, kCreationLockTimeout);
    Launch launch;
    if (!read_manifest(path)) {
      if (std::distance(fs::directory_iterator(path), {}) > 1) refuse_non_trace();
      write_manifest();
    } else if (const Activity activity = Activity::of(path, silent);
               may_join(activity.liveness == Liveness::kRunning)) {
      launch.joined_ended_run = activity.liveness == Liveness::kEnded;
    } else {
      if (!force || activity.liveness != Liveness::kEnded) refuse_existing(activity);
      empty_trace();
      write_manifest();
    }
    list_jobs();
    if (is_launcher) launch.mark = create_launcher_mark(fs::absolute(path));
    return launch;
  }

  bool may_join(bool running) const {
    std::vector<std::string> listed;
    std::ifstream file(path / kJobName);
    for (std::string line; std::getline(file, line);) listed.push_back(line);
    return std::ranges::any_of(jobs, [&](const JobMembership& mine) {
      using Late = JobMembership::Late;
      const auto is_same_job = [&](const std::string& line) {
        return line.starts_with(mine.job + " ");
      };
      const bool repeats = !mine.position.empty() && std::ranges::count(listed, line_of(mine)) != 0;
      return std::ranges::any_of(listed, is_same_job) && !repeats &&
             (running || mine.late == Late::kJoins ||
              (mine.late == Late::kJoinsUnlessForced && !force));
    });
  }

  static std::string line_of(const JobMembership& membership) {
    return membership.job + " " + membership.position;
  }

  void list_jobs() const {
    if (jobs.empty()) return;
    std::string lines;
    for (const JobMembership& membership : jobs) lines += line_of(membership) + "\n";
    const FileDescriptor file(path / kJobName, O_WRONLY | O_CREAT);
    file.write_at(fs::file_size(path / kJobName), lines);
  }

  void write_manifest() const {
    create_small_file(path / kManifestName,
                      std::string(kManifestPrefix) + std::to_string(kFormatVersion) + "\n");
  }

  void empty_trace() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::directory_iterator(path)) {
      const std::string name = entry.path().filename();
      if (!is_part_of_trace(entry)) {
        refuse("will not replace " + in_quotes(path.native()) + ": it holds " + in_quotes(name) +
               ", which is not part of a trace; move that away or choose another path");
      }
      if (name != kManifestName && name != kLockName && !name.starts_with(".nfs")) {
        files.push_back(entry.path());
      }
    }
    for (const fs::path& file : files) fs::remove(file);
    fs::remove(path / kManifestName);
  }

  [[noreturn]] void refuse_non_trace() const {
    refuse(in_quotes(path.native()) +
           " exists and is not a trace, so it is never replaced; choose another path");
  }

  [[noreturn]] void refuse_existing(const Activity& activity) const {
    const std::string trace = "the trace " + in_quotes(path.native());
    if (activity.liveness == Liveness::kRunning) {
      refuse(trace + " is being written by " + activity.writer() +
             ", so it is never replaced; choose another path" +
             (is_launcher ? ", or give all launchers of one job the same --job NAME" : ""));
    }
    if (activity.liveness == Liveness::kUnknown) {
      refuse(
          trace + " exists already, and this host cannot tell whether " + activity.writer() +
          " still writes it; delete the trace if that process has ended, or choose another path");
    }
    refuse(trace + " exists already; use " + std::string(force_option) +
           " to replace it, or choose another path");
  }
};

}  // namespace

void create_trace(const std::string& path, bool force, std::string_view force_option) {
  TraceOpener{path, force, force_option, false, {}}.open();
}

Launch launch_into_trace(const std::string& path, bool force,
                         const std::vector<JobMembership>& jobs) {
  return TraceOpener{path, force, "--force", true, jobs}.open();
}

}  // namespace torchtap::format
