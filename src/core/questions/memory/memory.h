// Where the memory goes, in a trace that was recorded with --memory.
//
// The first pass finds each pool's peak and failures (core/model/memory/survey.h), and what grows
// (growth.h). The second counts what is alive at those moments (census.h), and plays the step of
// the peak again with checkpointing (checkpointing.h). A last one fetches the calls to cite.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model/memory/survey.h"
#include "core/model/memory/timeline.h"
#include "core/questions/memory/census.h"
#include "core/questions/memory/checkpointing.h"
#include "core/questions/memory/growth.h"

namespace torchtap::questions::memory {

struct MemoryRequest {
  std::string device;  // "cuda:1", "cuda" for all of that type, or empty for all.
  std::optional<int64_t> rank;
  std::optional<uint64_t> at;  // The index of a call.
  // If not 0, a timeline of at least this many moments is made for the first few pools.
  size_t samples = 0;
};

struct PoolFindings {
  const PoolSurvey* survey = nullptr;
  Census alive;  // At the peak, or at the call that was asked for.
  std::optional<Census> at_failure;
  CheckpointPlan plan;
  const MemoryTimeline::Track* whole_run = nullptr;
  const MemoryTimeline::Track* peak_step = nullptr;
};

// Its parts point to one another.
struct MemoryFindings {
  explicit MemoryFindings(size_t samples = 0) : survey(samples) {}
  MemoryFindings(const MemoryFindings&) = delete;
  MemoryFindings& operator=(const MemoryFindings&) = delete;

  Sites sites;
  MemorySurvey survey;
  MemoryTimeline timeline{sites};
  std::vector<PoolFindings> pools;  // As MemorySurvey::ranked() orders them.
  std::vector<Growth> growth;
  uint64_t steps = 0;
  uint64_t model_calls = 0;
  std::string windows;
  bool trimmed = false;
  std::vector<std::string> warnings;
};

// The first pass, which `check` feeds with its own calls.
class FirstPass {
 public:
  explicit FirstPass(MemoryFindings& found) : found_(found) {}

  void see(const Call& call) { ledger_.see(call); }
  // Fills in all but `pools`.
  void finish(const Reader& reader);

 private:
  MemoryFindings& found_;
  GrowthFinder growth_;
  MemoryLedger ledger_{found_.sites, {&found_.survey, &growth_}};
};

// Fills in `pools`. Throws TraceError if the request names a device, rank or call that is not
// there.
void second_pass(const std::string& path, const MemoryRequest& request, MemoryFindings& found,
                 Progress& progress);

// Both passes. Throws TraceError if the trace has no memory events.
void examine(const std::string& path, const MemoryRequest& request, MemoryFindings& found,
             Progress& progress);

// `by` is "kind", "module" or "line".
std::string memory_answer(const std::string& path, const MemoryRequest& request,
                          std::string_view by, Progress& progress);

}  // namespace torchtap::questions::memory
