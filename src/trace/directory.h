// A trace as a directory: creating one, and telling one from anything else.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/format.h"

namespace torchtap {

// Makes `path` an empty trace. What is there already must be an empty directory or, if `force` is
// set, a trace and nothing more. `force_option` is how the user would set it.
void create_trace(const std::string& path, bool force, std::string_view force_option);

// The paths of a trace's segment files, sorted. Throws TraceError if `path` is no readable trace.
std::vector<std::string> list_segments(const std::string& path);

// The rank that a process learned after it began, or else the one that it began with.
int64_t read_rank(const std::string& path, const ProcessInfo& process);

// Throws TraceError if `version` is newer than this reader.
void require_known_version(const std::string& path, uint64_t version);

}  // namespace torchtap
