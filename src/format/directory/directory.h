// Recognises a trace's directory, and finds its files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/format.h"

namespace torchtap::format {

// The format version of the trace at `directory`, if it has a valid manifest.
std::optional<uint64_t> read_manifest(const std::string& directory);

// The sorted paths of the trace's files with `suffix`. Throws TraceError if `path` is not a
// readable trace.
std::vector<std::string> list_files(const std::string& path, std::string_view suffix);

inline std::vector<std::string> list_segments(const std::string& path) {
  return list_files(path, kSegmentSuffix);
}

// The rank that a process learned after it began, or else the one that it began with.
int64_t read_rank(const std::string& path, const ProcessInfo& process);

// Throws TraceError if `version` is newer than this reader.
void require_known_version(const std::string& path, uint64_t version);

}  // namespace torchtap::format
