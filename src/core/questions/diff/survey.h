// The first pass of `diff` over a run: its threads, what each does, and hashes of their calls.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/questions/diff/compared_run.h"

namespace torchtap::questions {

// A sample of a model's weights: the smallest of their hashes, in rising order. Two runs pick the
// same ones, in whatever order they update them.
class WeightSample {
 public:
  void add(uint64_t hash);
  size_t size() const { return size_; }
  size_t shared_with(const WeightSample& other) const;

 private:
  std::array<uint64_t, 8> hashes_{};
  size_t size_ = 0;
};

struct StepWeights {
  uint64_t step = 0;
  WeightSample before;  // As the calls that update them read them.
};

struct SiteUse {
  uint64_t op = 0;
  uint64_t calls = 0;
  uint64_t last_step = 0;
};

struct ThreadSurvey {
  uint64_t stream = 0;
  uint64_t number = 0;
  int64_t rank = -1;
  size_t host = 0;
  uint64_t process = 0;

  // These describe all its calls, whether or not they take part.
  bool main = false;   // The first thread of the first process of its rank.
  bool feeds = false;  // See lanes.h.
  bool runs_model = false;
  bool only_in_nodes = true;  // As on the thread that autograd has for each GPU.
  uint64_t start_ns = 0;
  std::optional<uint64_t> last_adoption_ns;  // See Trait::kAdoptsStorage.

  CallKey first_call;
  uint64_t first_site = 0;
  uint64_t entries = 0;  // Calls and events.
  uint64_t judged_calls = 0;
  uint64_t judged_outputs = 0;
  uint64_t in_order = 0;  // A hash of its entries, with their inputs.
  uint64_t in_any_order = 0;
  std::unordered_map<uint64_t, SiteUse> sites;
  std::vector<StepRange> steps;
  std::vector<StepWeights> weights;
  WeightSample final_weights;

  bool holds(const Call& call) const {
    return call.key.stream == stream && call.thread.number == number;
  }
};

struct RunSurvey {
  std::vector<ThreadSurvey> threads;  // By rank, and then in the order in which they begin.
  std::string windows;
  bool trimmed = false;
  bool has_generated_calls = false;  // By Inductor.
  uint64_t checked = 0;
  uint64_t unchecked = 0;
  std::map<uint64_t, ModuleGrowth> modules;  // By DiffCall::module.
  std::set<std::string> torch_versions;
  std::set<std::string> devices;
  std::set<uint64_t> settings;  // Packed.
  std::optional<std::string> exception;
  std::vector<std::string> warnings;

  static RunSurvey of(const ComparedRun& run, Progress& progress);
};

using RunSurveys = std::array<RunSurvey, 2>;

}  // namespace torchtap::questions
