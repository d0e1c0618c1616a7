// Identifies a process so that another process, on any host, can check whether it is still running.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/layers.h"

namespace torchtap::base {

enum class Liveness : uint8_t { kRunning, kEnded, kUnknown };

std::string host_name();

struct ProcessId {
  int64_t pid = 0;
  uint64_t start_ticks = 0;  // Tells apart processes that had the same pid. 0 if /proc lacks it.
  uint64_t pid_namespace = 0;
  std::string boot;  // The kernel's random id, which containers of one machine share. May be "-".
  std::string host;

  static ProcessId current();

  // One line, with its newline. parse() reads the first line of `text`.
  std::string line() const;
  static std::optional<ProcessId> parse(std::string_view text);

  bool shares_kernel_with(const ProcessId& other) const;

  // `observer` is the current process. The result is kUnknown for another host or container.
  Liveness liveness(const ProcessId& observer) const;
};

}  // namespace torchtap::base
