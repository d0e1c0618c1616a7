#include "base/process_id.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "base/file_descriptor.h"

namespace torchtap::base {
namespace {

constexpr std::string_view kUnknownBoot = "-";

struct ProcStat {
  char state = 0;
  uint64_t start_ticks = 0;
};

// Fields 3 and 22 of /proc/PID/stat. They follow the command's name, which may hold any character.
ProcStat read_proc_stat(const std::string& text) {
  ProcStat stat;
  size_t field = text.rfind(") ");
  if (field == std::string::npos) return stat;
  stat.state = text[++field + 1];
  for (int number = 3; number < 22 && field != std::string::npos; ++number) {
    field = text.find(' ', field + 1);
  }
  if (field != std::string::npos) stat.start_ticks = std::strtoull(&text[field], nullptr, 10);
  return stat;
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

ProcessId ProcessId::current() {
  ProcessId id{.pid = ::getpid(), .host = host_name()};
  // A container can mount the /proc of another pid namespace, where pids mean other processes.
  const std::string stat = read_small_file("/proc/self/stat").value_or("");
  if (stat.starts_with(std::to_string(id.pid) + " ")) {
    id.start_ticks = read_proc_stat(stat).start_ticks;
  }
  if (struct stat status{}; ::stat("/proc/self/ns/pid", &status) == 0) {
    id.pid_namespace = status.st_ino;
  }
  id.boot = read_small_file("/proc/sys/kernel/random/boot_id").value_or("");
  id.boot.resize(std::min(id.boot.size(), id.boot.find_first_of(" \n")));
  if (id.boot.empty()) id.boot = kUnknownBoot;
  return id;
}

std::string ProcessId::line() const {
  return std::to_string(pid) + " " + std::to_string(start_ticks) + " " +
         std::to_string(pid_namespace) + " " + boot + " " + host + "\n";
}

std::optional<ProcessId> ProcessId::parse(std::string_view text) {
  const size_t end = text.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  const std::string line(text.substr(0, end));
  ProcessId id;
  std::array<char, 64> boot{};
  int host_start = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
  if (std::sscanf(line.c_str(), "%" SCNd64 " %" SCNu64 " %" SCNu64 " %63s %n", &id.pid,
                  &id.start_ticks, &id.pid_namespace, boot.data(), &host_start) != 4 ||
      id.pid <= 0 || id.pid > std::numeric_limits<pid_t>::max()) {
    return std::nullopt;
  }
  id.boot = boot.data();
  id.host = line.substr(static_cast<size_t>(host_start));
  return id;
}

bool ProcessId::shares_kernel_with(const ProcessId& other) const {
  return boot == other.boot && (boot != kUnknownBoot || host == other.host);
}

Liveness ProcessId::liveness(const ProcessId& observer) const {
  if (host != observer.host || boot != observer.boot || pid_namespace != observer.pid_namespace) {
    return Liveness::kUnknown;
  }
  if (::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH) return Liveness::kEnded;
  if (start_ticks == 0 || observer.start_ticks == 0) return Liveness::kRunning;
  const auto text = read_small_file("/proc/" + std::to_string(pid) + "/stat");
  if (!text) return Liveness::kRunning;  // /proc may hide the processes of other users.
  const ProcStat stat = read_proc_stat(*text);
  return stat.state == 'Z' || stat.start_ticks != start_ticks ? Liveness::kEnded
                                                              : Liveness::kRunning;
}

}  // namespace torchtap::base
