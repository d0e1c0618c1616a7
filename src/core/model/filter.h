#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::model {

// Selects calls by their origin and context. A call must satisfy every field that is set, and
// satisfies a list of patterns if any of them matches.
struct OriginFilter {
  std::vector<std::string> apis;  // A whole name or its last components: `conv2d`, `Tensor.add_`.
  std::vector<std::string> modules;  // A path, which includes its submodules, or a class.
  std::vector<std::string> files;    // The end of a path, optionally with `:LINE`.
  std::vector<std::string> scopes;
  std::optional<Phase> phase;
  uint64_t first_step = 0;
  uint64_t end_step = std::numeric_limits<uint64_t>::max();
  std::optional<uint64_t> thread;
  std::optional<int64_t> pid;
  std::optional<int64_t> rank;

  // A call must pass both. The first depends only on the origin, so its result can be cached.
  bool matches(const Origin& origin) const;
  bool matches_context(const Call& call) const;
};

}  // namespace torchtap::model
