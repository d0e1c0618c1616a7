// What `diff` keeps of a call while it looks for its counterpart, and how two are compared.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/questions/diff/diff.h"

namespace torchtap::questions {

struct StepTensor {
  uint64_t dtype = 0;  // Hashes.
  uint64_t shape = 0;
  uint64_t storage = 0;
  bool written = false;
  TensorValues values;
};

struct DiffStep {
  // Hashes of ever less: the operator and its results; the operator, line and module; the operator
  // and module.
  enum Likeness : uint8_t { kExact, kSameLine, kSameModule };

  CallKey call;
  std::array<uint64_t, 3> keys{};
  uint64_t op = 0;
  uint64_t arguments = 0;  // A hash of those that are no tensors.
  uint64_t scalars = 0;    // A hash of the results that are no tensors, and of whether it raised.
  uint64_t random_state = 0;
  uint64_t step = 0;
  uint64_t time_ns = 0;
  uint64_t module = 0;  // A hash of its module and phase.
  bool reads_out = false;
  std::vector<StepTensor> inputs;
  std::vector<StepTensor> outputs;  // With the arguments that it wrote or hands to Python.

  // With values, views and allocations are left out: they compute nothing.
  static bool counts(const Call& call, bool values);
  void assign(const Call& call, bool values);
};

class Comparer {
 public:
  explicit Comparer(std::optional<Tolerance> tolerance) : tolerance_(tolerance) {}

  bool exact() const { return !tolerance_; }
  bool same(const StepTensor& left, const StepTensor& right) const;
  bool same_results(const DiffStep& left, const DiffStep& right) const;

  // The largest difference between the summaries of their results, relative to their size.
  static double distance(const DiffStep& left, const DiffStep& right);

 private:
  std::optional<Tolerance> tolerance_;
};

}  // namespace torchtap::questions
