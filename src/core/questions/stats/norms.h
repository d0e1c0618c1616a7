// The norms of each parameter and of its gradient, step by step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model/listing.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

struct Norm {
  enum class State : uint8_t {
    kAbsent,   // No call used the tensor.
    kUnknown,  // The tensor exists, but no summary shows its values.
    kKnown,
  };

  State state = State::kAbsent;
  double squares = 0;  // NaN or Inf if the tensor holds one.
  uint64_t elements = 0;

  bool absent() const { return state == State::kAbsent; }
  bool known() const { return state == State::kKnown; }
};

struct StepNorms {
  uint64_t step = 0;
  Norm weight;           // Before the step's update.
  Norm gradient;         // As the optimizer received it.
  Norm raw_gradient;     // As backward left it, before any unscaling and clipping.
  bool applied = false;  // An optimizer read the gradient.
};

using NormSeries = std::vector<StepNorms>;  // In the order of the steps.

struct ParameterNorms {
  std::string name;
  std::optional<std::string> module_class;  // Of the module that holds it, if that was called.
  uint64_t elements = 0;                    // Of the whole parameter, or 0 if that is unknown.
  bool trainable = false;
  NormSeries whole;
  NormSeries shard;
};

// One model, in one process or in several that it is replicated or sharded over.
struct ModelNorms {
  uint64_t number = 0;
  std::string model_class;
  std::vector<ProcessInfo> processes;
  std::vector<ParameterNorms> parameters;
};

struct RunNorms {
  std::vector<ModelNorms> models;   // Each of one process.
  std::set<int64_t> group_members;  // The ranks that any collective names.
  std::string windows;
  std::vector<std::string> warnings;
};

// Throws TraceError if the trace lacks values or names.
RunNorms follow_norms(const std::string& path, Progress& progress);

// Joins the processes of each model: shards add up to the whole, and equal replicas become one.
// Afterwards a parameter has a `shard` series only if the whole cannot be told.
std::vector<ModelNorms> join_ranks(std::vector<ModelNorms> models,
                                   const std::set<int64_t>& group_members);

// Of `filters`, only modules, tensors, steps, the rank and the pid apply. A series of more than
// `max_steps` is thinned out, unless that is 0.
std::string norms_answer(const std::string& path, const Selection& filters, size_t max_steps,
                         Progress& progress);

}  // namespace torchtap::questions
