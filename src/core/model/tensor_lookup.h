// Finds a tensor by its name, such as `enc.0.weight.grad`.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/progress.h"

namespace torchtap::model {

struct NameQuery {
  std::string name;  // With or without `_orig_mod.`.
  // A gradient is a new tensor in each step. The last one up to the call with this index is meant.
  uint64_t at = std::numeric_limits<uint64_t>::max();
  // These choose among the processes and models that have the name.
  std::optional<int64_t> rank{};
  std::optional<int64_t> pid{};
  std::optional<std::string> model{};  // Its number or its class.
};

struct FoundTensor {
  uint64_t number = 0;  // At level `op`.
  TensorName name;
};

// Throws TraceError if the trace has no names, or if the query fits no tensor or several.
FoundTensor find_tensor(const std::string& path, const NameQuery& query, Progress& progress);

// For the patterns of a filter: a sentence that suggests names, if one of them matches no name.
std::optional<std::string> unknown_tensor_pattern(const std::vector<std::string>& paths,
                                                  const std::vector<std::string>& patterns,
                                                  Progress& progress);

}  // namespace torchtap::model
