// What `diff` keeps of a call while it looks for its counterpart, and how two are compared.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/model/call_tensors.h"
#include "core/questions/diff/diff.h"

namespace torchtap::questions {

struct DiffTensor {
  uint64_t dtype = 0;  // A hash of its name.
  uint64_t shape = 0;  // A hash.
  Memory memory;
  bool written = false;
  // If `values` are of a part of it: see TouchedMemory.
  uint64_t place = 0;
  bool masked = false;
  TensorValues values;
};

struct DiffCall {
  // How closely two calls match, from strict to loose: the same operator and results; the same
  // operator, line and module; the same operator and module. `keys` has a hash for each.
  enum Likeness : uint8_t { kExact, kSameLine, kSameModule };

  CallKey key;
  std::array<uint64_t, 3> keys{};
  uint64_t op = 0;
  uint64_t arguments = 0;  // A hash of the arguments that are not tensors.
  uint64_t scalars = 0;    // A hash of the results that are not tensors, and of whether it failed.
  uint64_t random_state = 0;
  uint64_t step = 0;
  uint64_t time_ns = 0;
  uint64_t module = 0;  // A hash of its module and phase.
  bool reads_out = false;
  std::vector<DiffTensor> inputs;
  std::vector<DiffTensor> outputs;  // Including arguments that it writes or hands to Python.

  // With values, views and allocations are left out: they compute nothing.
  static bool counts(const Call& call, bool values);
  // Without `with_memory` the call is good only for its keys, and quicker to make.
  void assign(const Call& call, bool values, bool with_memory);
};

class Comparer {
 public:
  explicit Comparer(std::optional<Tolerance> tolerance) : tolerance_(tolerance) {}

  bool exact() const { return !tolerance_; }
  bool same(const DiffTensor& left, const DiffTensor& right) const;
  bool same_results(const DiffCall& left, const DiffCall& right) const;

  // The largest difference between the summaries of their results, relative to their size.
  static double distance(const DiffCall& left, const DiffCall& right);

 private:
  std::optional<Tolerance> tolerance_;
};

}  // namespace torchtap::questions
