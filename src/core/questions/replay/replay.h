// The questions that a replayable trace answers by running its calls again. core/replay/replayer.h
// says how that works. Each throws TraceError if the trace is not replayable.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/progress.h"
#include "format/executor.h"

namespace torchtap::questions::replaying {

struct ReplayRequest {
  std::string path;
  const ExecutorTable* executor = nullptr;
  // Only this rank or process is replayed.
  std::optional<int64_t> rank{};
  std::optional<int64_t> pid{};
};

// Runs every call, and compares every hash.
std::string replay_answer(const ReplayRequest& request, Progress& progress);

// Runs each call on the device too, from the replay's arguments, and compares the results.
std::string device_answer(const ReplayRequest& request, const std::string& device,
                          Progress& progress);

// JSON, and the bytes that it describes.
struct AnswerWithData {
  std::string json;
  std::vector<uint8_t> data;
};

// The elements of `$tensor` as the call with index `at` saw or returned it, or else at the end.
AnswerWithData tensor_answer(const ReplayRequest& request, uint64_t tensor, uint64_t at,
                             Progress& progress);

// The arguments, random state and results of the call with this index, for `repro`.
AnswerWithData call_data_answer(const ReplayRequest& request, uint64_t index, Progress& progress);

}  // namespace torchtap::questions::replaying
