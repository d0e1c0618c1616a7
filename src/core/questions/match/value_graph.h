// The values of one run, and what each is computed from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/questions/match/match.h"
#include "core/replay/step.h"

namespace torchtap::questions::match {

using ValueId = uint32_t;  // Values are numbered in the order of the run.

struct RunValue {
  // The call that computes it or, if it enters from outside, that first reads it.
  CallKey call;
  size_t position = 0;  // Of that call's step.
  uint32_t index = 0;   // Among the step's inputs if it enters, and else among its products.
  bool enters = false;
  uint64_t op = 0;  // A hash, as is `line`.
  uint64_t line = 0;
  uint64_t step = 0;
  std::vector<ValueId> inputs;
  std::vector<CallKey> views;  // The calls that made views of its inputs.

  std::vector<int64_t> sizes;  // A complex tensor has a last one of 2.
  std::string dtype;
  std::string name;
  TensorValues values;

  bool is_float = false;
  bool is_source = false;  // A weight, a batch or a constant, or a copy of such.
  bool moves = false;      // It only holds elements of its inputs.
  bool is_random = false;
  // The program reads it out, returns, saves or keeps it, or nothing uses it.
  bool is_output = false;
  // It leads to an output, and passes the filters. No temporary of an optimizer is compared.
  bool is_compared = false;

  uint64_t count() const { return values.count; }
  bool varies() const { return count() > 1 && values.summary.min != values.summary.max; }
};

struct ValueGraph {
  replay::StepSource source;
  std::vector<RunValue> values;
  std::vector<std::string> warnings;
};

// Of the main process of the chosen rank. What its workers compute enters it as batches.
ValueGraph read_value_graph(const RunChoice& run, Progress& progress);

}  // namespace torchtap::questions::match
