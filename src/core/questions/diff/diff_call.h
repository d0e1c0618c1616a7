// What `diff` keeps of a call while it looks for its counterpart.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/model/call_tensors.h"
#include "core/model/named_memory.h"
#include "core/questions/diff/diff.h"

namespace torchtap::questions {

// What the comparison uses. Both traces must have it.
struct Basis {
  bool values = false;
  bool events = false;  // What models return, and what is saved.
};

struct DiffTensor {
  uint64_t dtype = 0;  // A hash of its name.
  uint64_t shape = 0;  // A hash.
  Memory memory;
  int64_t offset = 0;
  SharedName name;
  bool floating = false;
  bool read = false;  // An argument whose elements the call uses.
  bool written = false;
  // If `values` are of a part of it: see TouchedMemory.
  bool masked = false;
  uint64_t place = 0;
  TensorValues values;
};

struct DiffCall {
  // How closely two calls match, from strict to loose: the same operator and results; the same
  // operator, line and module, which make its *site*; the same operator and module. `keys` has a
  // hash for each.
  enum Likeness : uint8_t { kExact, kSameLine, kSameModule };

  CallKey key;
  std::array<uint64_t, 3> keys{};
  uint64_t op = 0;  // Without the overload, which can differ between two runs of the same code.
  uint64_t arguments = 0;  // A hash of the arguments that are not tensors.
  uint64_t scalars = 0;    // A hash of the results that are not tensors.
  uint64_t random_state = 0;
  uint64_t settings = 0;
  uint64_t devices = 0;  // A bit for each type of device.
  uint64_t step = 0;
  uint64_t time_ns = 0;
  uint64_t process = 0;
  uint64_t module = 0;  // A hash of its module and phase.
  Phase phase{};
  std::optional<OutputKind> output;  // If its arguments leave torch.
  bool event = false;
  bool raised = false;
  bool setup = false;
  bool collective = false;
  bool copies = false;          // It only clones, casts or moves a tensor.
  bool wraps_data = false;      // See Trait::kWrapsData.
  bool seeds_backward = false;  // Its result is the same whatever the loss that it reads.
  bool draws_seed = false;      // See Trait::kDrawsSeed.
  bool feeds = false;           // It is made by a feeder: see lanes.h.
  std::vector<DiffTensor> inputs;
  std::vector<DiffTensor> outputs;  // Including arguments that it writes or hands to Python.

  uint64_t site() const { return keys[kSameLine]; }
  // An optimizer reads out its own counters.
  bool is_programs_output() const { return output && phase != Phase::kOptimizer; }
  uint64_t hash_of_inputs() const;

  // With values, views and allocations are left out: they compute nothing.
  static bool counts(const Call& call, Basis basis);
  // Without `names` the tensors have no memory, and the call is quicker to make.
  void assign(const Call& call, bool values, NamedMemory* names);
};

}  // namespace torchtap::questions
