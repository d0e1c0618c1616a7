#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::model {

// Chooses calls by where they come from. A call must pass each field, by any of its patterns.
struct OriginFilter {
  std::vector<std::string> apis;     // The whole name, or its end: `conv2d`, `Tensor.add_`.
  std::vector<std::string> modules;  // A path, with all below it, or a class.
  std::vector<std::string> files;    // The end of a path, and perhaps `:LINE`.
  std::vector<std::string> scopes;
  std::optional<Phase> phase;
  uint64_t first_step = 0;
  uint64_t end_step = std::numeric_limits<uint64_t>::max();
  std::optional<uint64_t> thread;
  std::optional<int64_t> pid;
  std::optional<int64_t> rank;

  // The two halves of the test. The first depends on the origin alone.
  bool matches(const Origin& origin) const;
  bool matches_context(const Call& call) const;
};

}  // namespace torchtap::model
