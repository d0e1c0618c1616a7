// How the files of one process are named within a trace.
#pragma once

#include <sys/random.h>

#include <array>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <string>
#include <tuple>

#include "format/format.h"

namespace torchtap::format {

inline uint64_t random_token() {
  auto token = static_cast<uint32_t>(std::chrono::system_clock::now().time_since_epoch().count());
  std::ignore = ::getrandom(&token, sizeof token, GRND_NONBLOCK);
  return token;
}

// "DIRECTORY/PID-TOKEN", with which the names of a process's files begin.
inline std::string process_prefix(const std::string& directory, const ProcessInfo& process) {
  std::array<char, 48> name{};
  std::snprintf(name.data(), name.size(), "/%" PRId64 "-%08" PRIx64, process.pid, process.token);
  return directory + name.data();
}

}  // namespace torchtap::format
