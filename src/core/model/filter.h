#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::model {

// Selects calls by their origin and context. A call must satisfy every field that is set, and
// satisfies a list of patterns if any of them matches.
struct OriginFilter {
  std::vector<std::string> apis;  // A whole name or its last components: `conv2d`, `Tensor.add_`.
  std::vector<std::string> modules;  // A path, which includes its submodules, or a class.
  // The end of a path, optionally with `:LINE`: of the innermost frame, or of the user's.
  std::vector<std::string> files;
  std::vector<std::string> scopes;
  std::optional<Phase> phase;
  uint64_t first_step = 0;
  uint64_t end_step = std::numeric_limits<uint64_t>::max();
  std::optional<uint64_t> thread;
  std::optional<int64_t> pid;
  std::optional<int64_t> rank;
  std::vector<std::string> skipped_files;  // Like `files`, but rejects, and by the innermost frame.

  bool operator==(const OriginFilter&) const = default;

  // A call must pass both. The first depends only on the origin, so its result can be cached.
  bool matches(const Origin& origin) const;
  bool matches_context(const Call& call) const;
};

// Whether the glob matches a tensor's name, with or without `_orig_mod.` in either.
bool name_matches(const std::string& pattern, std::string_view name);

}  // namespace torchtap::model
